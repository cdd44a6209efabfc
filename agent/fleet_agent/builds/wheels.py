"""The job that builds a wheel: once for a tree, its settings and its platform, and each time from a clean copy."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import time
from pathlib import Path

import pyproject_hooks
import structlog
from google.protobuf.message import DecodeError

from fleet_agent.builds import front_end
from fleet_agent.builds.blobs import BlobStore
from fleet_agent.builds.compilers import Compilers
from fleet_agent.builds.execution import execute
from fleet_agent.builds.variables import build_variables, telling_variables
from fleet_agent.builds.versions import give_history
from fleet_agent.environments import venvs
from fleet_agent.failures import check_space
from fleet_agent.host import file_cache, reservations
from fleet_agent.host.facts import cpu_kind, platform_key
from fleet_agent.host.folders import remove
from fleet_agent.host.logins import Login
from fleet_agent.processes.threads import in_thread
from fleet_agent.processes.trees import Command
from fleet_agent.running_job import RunningJob
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import BuiltWheel, Event, Needs, WheelBuild
from fleet_proto.schema.evidence_pb2 import Output

log = structlog.get_logger()


def _shown(request: WheelBuild) -> str:
    """Returns the first line of a build's output, which also tells the coordinator that the build has begun."""
    return "[fleet runs build.command]" if request.recipe.program.line else f"[fleet calls {request.backend}]"


class WheelBuilder:
    def __init__(self, job: RunningJob, login: Login) -> None:
        self._job, self._login, self._request = job, login, job.request.wheel
        self._folder = job.folders.building
        self._venv = venvs.folder_of(job.folders, self._request.recipe.environment)
        self._secrets = Secrets(job.request.salt)
        self._secrets.adopt(job.request.secrets)
        self._variables = build_variables(self._request, login, self._venv, self._folder, self._secrets)
        self._compilers = Compilers(self._variables)

    async def run(self) -> None:
        folders, request = self._job.folders, self._request
        store = BlobStore(folders, request.store)
        if request.HasField("new_blobs"):
            await in_thread(lambda: store.add_zip(file_cache.cached(folders, request.new_blobs.sha256)))
        record = folders.builds / await in_thread(self._key)
        built = await in_thread(lambda: self._earlier(record))
        if built is None:
            try:
                built = await self._build(store)
            finally:
                await in_thread(lambda: remove(self._folder))
            if built.sha256:
                folders.builds.mkdir(exist_ok=True)
                partial = record.with_name(f"{record.name}.partial-{os.urandom(4).hex()}")
                partial.write_bytes(built.SerializeToString())
                partial.replace(record)
        self._job.emit(Event(built=built))

    def _key(self) -> str:
        """The CPU counts too, since a build may use -march=native."""
        request, environment = self._request, self._request.recipe.environment
        asked = request.tree.id, request.backend, request.config_settings, request.recipe.program.line
        tools = environment.key, list(environment.setup.lines), [entry.blob for entry in request.beside]
        has_rust = any(entry.path.endswith(b"Cargo.toml") for entry in request.tree.entries)
        compilers = self._compilers.identity(self._job.folders.shared), has_rust and self._compilers.rust_version()
        variables = telling_variables(request.recipe, self._variables)
        key = asked, tools, variables, compilers, platform_key(), cpu_kind()
        return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]

    def _earlier(self, record: Path) -> BuiltWheel | None:
        folders = self._job.folders
        with contextlib.suppress(OSError, DecodeError):
            built = BuiltWheel.FromString(record.read_bytes())
            if built.sha256:
                reservations.reserve(folders, Needs(run=self._job.request.name.run, files=[built.sha256]))
                built.is_new = False
                return None if file_cache.find_missing(folders, [built.sha256]) else built
        return None

    async def _build(self, store: BlobStore) -> BuiltWheel:
        job, request, began = self._job, self._request, time.monotonic()
        await venvs.build(job.folders, request.recipe.environment, self._login, job.lock, job.request.name.run)
        command = await in_thread(lambda: self._prepare(store))
        if command is None:
            return BuiltWheel(lacks_blobs=True)
        job.emit(Event(output=Output(text=f"{_shown(request)}\n")))
        try:
            await execute(job, command, self._secrets)
        except FleetError as error:
            check_space(job.folders, error.problem)
            raise
        if (self._folder / "needs").exists():
            return BuiltWheel(needs=json.loads((self._folder / "needs").read_text()))
        wheels = sorted((self._folder / "wheels").glob("*.whl"))
        if len(wheels) != 1:
            left = f"{len(wheels)} wheels" if wheels else "no wheel"
            raise FleetError(f"the build left {left} in $WHEEL_DIR", "have `build.command` put exactly one there")
        with wheels[0].open("rb") as wheel:
            file = await job.return_file(wheels[0].name, iter(lambda: wheel.read(1 << 20), b""))
        log.info("built wheel", file=file.path, seconds=round(time.monotonic() - began, 2))
        return BuiltWheel(filename=file.path, sha256=file.sha256, size=file.size, is_new=True)

    def _prepare(self, store: BlobStore) -> Command | None:
        """Lays out the build's folder. Returns the build's command, or None if the store lacks a file."""
        request, folder, top = self._request, self._folder, self._folder / "tree"
        remove(folder)
        for each in (top, folder / "tmp", folder / "wheels"):
            each.mkdir(parents=True)
        if not (store.check_out(request.tree.entries, top) and store.check_out(request.beside, folder)):
            return None
        lists_files = any(wheel.path.startswith("setuptools_scm") for wheel in request.recipe.environment.wheels)
        variables = {**give_history(request.tree, store, top, self._variables, lists_files), **self._variables}
        variables.update(self._compilers.install(folder / "bin", {top: ".", folder / "tmp": "tmp", self._venv: "venv"}))
        if request.recipe.program.line:
            arguments = ["/bin/sh", "-ec", request.recipe.program.line]
        else:
            asked = {
                "python": str(self._venv / "bin" / "python"),
                "backend": request.backend,
                "backend_path": list(request.backend_path),
                "config_settings": json.loads(request.config_settings),
                "met_needs": list(request.met_needs),
                "needs": str(folder / "needs"),
            }
            (folder / "request.json").write_text(json.dumps(asked))
            library = str(Path(pyproject_hooks.__file__).parents[1])
            arguments = [sys.executable, "-I", "-S", front_end.__file__, library, str(folder / "request.json")]
        login = self._login
        return Command(arguments, variables, str(top / request.tree.subdirectory), login.cpus, limits=login.limits)
