"""Installs and runs wrk, on the server's host or on another."""

from __future__ import annotations

import asyncio
import contextlib
import os
import resource
import shutil
import tempfile
from pathlib import Path
from typing import Sequence

from fleet_agent.bridge import TO_START_PROGRAMS
from fleet_agent.host.file_cache import cached
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Login
from fleet_agent.processes.trees import Command, Pipe, ProcessTree
from fleet_agent.trials import workspace
from fleet_agent.trials.servers.requests import Endpoint
from fleet_agent.trials.servers.wrk_script import SCRIPT
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.schema.agent_pb2 import ErrandReport, File, Pace


class Wrk:
    def __init__(self, folders: Folders, login: Login, files: Sequence[File], home: Path, scratch: Path) -> None:
        """Copies `files` to `home`, since `scratch` may forbid programs. Raises FleetError if there is no wrk."""
        self._variables = {name: value for name, value in login.variables.items() if name in TO_START_PROGRAMS}
        self._program = self._install(folders, files, home) if files else _own_program(login)
        self._folder = Path(tempfile.mkdtemp(prefix="fleet-", dir=scratch))
        (self._folder / "script.lua").write_text(SCRIPT)

    def _install(self, folders: Folders, files: Sequence[File], home: Path) -> str:
        home.mkdir(exist_ok=True)
        for file in files:
            path = workspace.inside(home, file.path)
            if not (os.access(path, os.X_OK) and path.stat().st_size == file.size):
                shutil.copyfile(cached(folders, file.sha256), path)
                path.chmod(0o700)
        self._variables["LD_LIBRARY_PATH"] = str(home)
        return str(home / files[0].path)

    def prepare(self, request: bytes) -> None:
        (self._folder / "request").write_bytes(request)

    async def run(self, endpoint: Endpoint, pace: Pace, cpus: list[int], lock: int) -> ErrandReport:
        """Sends the prepared request over and over. Cancelling this ends wrk."""
        folder, count = self._folder, str(pace.connections)
        times, failure = folder / "times", folder / "failure"
        times.write_bytes(b"")
        options = f"--threads={count}", f"--connections={count}", "--duration=1000h", f"--script={folder}/script.lua"
        arguments = [self._program, *options, endpoint.url, "--", str(folder), count, str(pace.seconds), str(pace.rate)]
        output = bytearray()
        with contextlib.closing(Pipe(output.extend)) as pipe:
            tree = ProcessTree(
                Command(arguments, self._variables, str(folder), cpus, 0, str(folder.parent)), pipe, lock
            )
            ended = asyncio.ensure_future(tree.wait())
            try:
                await asyncio.wait([ended])
            finally:
                tree.stop()
                await asyncio.wait([ended])
        report = ErrandReport(cpus=cpus, exit_status=ended.result())
        if failure.exists():
            status, _, report.reply.body = failure.read_bytes().partition(b" ")
            report.reply.status = int(status)
        elif ended.result() or not times.stat().st_size:
            report.crash = "".join(last_lines(output.decode(errors="replace"))[-1:]) or f"status {ended.result()}"
        else:
            used = resource.struct_rusage(tree.exit_report.resources)
            report.times, report.cpu_seconds = times.read_bytes(), used.ru_utime + used.ru_stime
        return report

    def stop(self) -> None:
        """Ends a load of 0 seconds."""
        (self._folder / "stop").touch()


def _own_program(login: Login) -> str:
    found = shutil.which("wrk", path=login.variables.get("PATH", ""))
    if not found:
        raise FleetError(
            "conda-forge has no wrk for this host, and there is none on its PATH",
            "install wrk 4 there, or send the load from an x86_64 machine with load.host",
        )
    return found
