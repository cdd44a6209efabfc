"""Builds isolated venvs with uv, from cached wheels. A venv never changes once it is built."""

from __future__ import annotations

import asyncio
import ctypes
import os
import shutil
import signal
import sys
import tarfile
import time
from pathlib import Path

import structlog

from fleet_agent.bridge import TO_START_PROGRAMS
from fleet_agent.environments import overlays
from fleet_agent.environments.swaps import layout
from fleet_agent.failures import no_space
from fleet_agent.host import file_cache, leases
from fleet_agent.host.facts import platform_key
from fleet_agent.host.folders import Folders, plain_name, remove
from fleet_agent.host.logins import Login
from fleet_agent.processes.trees import Command, run_to_end
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import launcher_for
from fleet_proto.schema.agent_pb2 import Environment, File

# A venv's scripts hold its path, so it cannot be built elsewhere and renamed. This file marks a finished venv.
READY = "fleet-ready"
# Tests are most of the source of NumPy and its like, and workloads rarely import them, so they get no bytecode.
# uv cannot exclude them, which is why compileall is used.
_TESTS = "/site-packages/.+/tests/"
_MAX_COMPILE_WORKERS = 16

log = structlog.get_logger()


class BuildInterrupted(Exception):
    """The build was killed or suspended from outside. The environment is not to blame, so it can be tried again."""


def folder_of(folders: Folders, environment: Environment) -> Path:
    """Returns the venv's path. Machines of one platform share a venv, unless swaps tie it to a machine's libraries."""
    scope = folders.machine.name.rpartition("-")[2] if environment.swaps else platform_key()
    return folders.environments / f"{plain_name(environment.key)}-{scope}"


def is_built(folders: Folders, environment: Environment) -> bool:
    venv = folder_of(folders, environment)
    # List the folders, since NFS may remember for a minute whether a file exists.
    try:
        return venv.name in os.listdir(venv.parent) and READY in os.listdir(venv)
    except FileNotFoundError:
        return False


def build_lease(uv_cache: Path) -> str:
    """Returns the purpose of the lease that admits one build to a uv cache at a time, so that uv needs no locks."""
    return f"building-{uv_cache.name}"


async def build(folders: Folders, environment: Environment, login: Login, lock: int) -> None:
    with await leases.alone(folders.leases, build_lease(folders.uv_cache)) as lease:
        if not is_built(folders, environment):
            await _build(folders, environment, login, lock, lease)


async def _build(folders: Folders, environment: Environment, login: Login, lock: int, lease: leases.Lease) -> None:
    began = time.monotonic()
    venv = folder_of(folders, environment)
    remove(venv)
    variables = {name: value for name, value in login.variables.items() if name in TO_START_PROGRAMS}

    async def run(*arguments: str) -> tuple[int, str]:
        status, output = await run_to_end(Command(list(arguments), variables, str(folders.machine)), lock)
        reports_full_disk = "No space left" in output or "quota exceeded" in output
        if status and (reports_full_disk or shutil.disk_usage(folders.shared).free < 1e6):
            raise no_space(folders)
        if status == -signal.SIGKILL or lease.is_lost:
            raise BuildInterrupted
        return status, output

    async def uv(*arguments: str) -> None:
        options = ["--quiet", "--no-config", "--offline", "--color=never", f"--cache-dir={folders.uv_cache}"]
        status, output = await run(*launcher_for(folders.uv_cache), str(folders.uv), *options, *arguments)
        if status:
            raise FleetError(
                "uv could not build the environment",
                "check any wheel that it names; `fleet doctor` tries an empty environment",
                last_lines(output),
            )

    async def compile_bytecode(python: Path) -> None:
        """Compiles the venv's modules, ignoring any that have errors."""
        command = str(python), "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq", "-x", _TESTS, str(venv / "lib")
        _, output = await run(*command, f"-j{min(len(login.cpus) or os.cpu_count() or 1, _MAX_COMPILE_WORKERS)}")
        if "Traceback" in output:  # compileall's workers need /dev/shm, so try again without them.
            await run(*command)

    loop = asyncio.get_event_loop()
    try:
        if environment.HasField("python_archive"):
            await loop.run_in_executor(None, _unpack_python, folders, environment.python_archive)
        await uv("venv", "--no-project", f"--python={folders.shared / environment.python.path}", str(venv))
        if environment.wheels:
            wheels = [str(_named_wheel(folders, wheel)) for wheel in environment.wheels]
            python = venv / "bin" / "python"
            await uv("pip", "install", f"--python={python}", "--no-index", "--no-deps", *wheels)
            if environment.HasField("overlay"):
                plain = Environment(key=environment.overlay.plain_key, swaps=environment.swaps)
                if is_built(folders, plain):
                    await loop.run_in_executor(None, overlays.link_bytecode, folder_of(folders, plain), venv)
                await loop.run_in_executor(None, overlays.apply, folders, environment.overlay, venv)
            await compile_bytecode(python)
        if environment.python.package_folders:
            _inherit(venv, list(environment.python.package_folders))
        if environment.swaps:
            await loop.run_in_executor(None, layout.install, folders, environment, venv)
        # Flush now, so that a power cut cannot leave READY without the files, and write-back disturbs no trial.
        await loop.run_in_executor(None, _flush_file_system, venv)
        if lease.is_lost:
            raise BuildInterrupted
        (venv / READY).touch()
    except BaseException:
        # Without the lease, another node may be building in this folder by now.
        if not lease.is_lost:
            remove(venv)
        raise
    log.info("built environment", path=venv, wheels=len(environment.wheels), seconds=round(time.monotonic() - began, 2))


def _unpack_python(folders: Folders, archive: File) -> None:
    folder = folders.pythons / plain_name(archive.sha256[:16])
    if not folder.exists():
        partial = _partial_of(folder)
        try:
            with tarfile.open(file_cache.cached(folders, archive.sha256)) as tar:
                # The coordinator made the archive, so it is trusted. Pythons before 3.12 ignore this attribute.
                tar.extraction_filter = lambda member, _: member
                tar.extractall(partial)
            _flush_file_system(partial)
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # A node of another platform may have unpacked the same archive first.
                raise
        finally:
            remove(partial)


def _partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial-{os.urandom(4).hex()}")


def _inherit(venv: Path, package_folders: list[str]) -> None:
    """Adds the inherited folders to the venv's sys.path, behind its own packages.

    Unlike --system-site-packages, this works for an interpreter that is itself in a venv. addsitedir also follows the
    .pth files of editable installs.
    """
    (site_packages,) = venv.glob("lib/python*/site-packages")
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in package_folders]
    (site_packages / "zz-fleet-inherit.pth").write_text("".join(lines))


def _flush_file_system(folder: Path) -> None:
    if sys.platform == "linux":
        descriptor = os.open(folder, os.O_RDONLY)
        ctypes.CDLL(None).syncfs(descriptor)
        os.close(descriptor)


def _named_wheel(folders: Folders, wheel: File) -> Path:
    """Links a cached wheel under its proper file name. The path never changes, so uv unpacks each wheel once."""
    named = folders.wheels / plain_name(wheel.sha256) / plain_name(wheel.path)
    if not named.exists():
        named.parent.mkdir(exist_ok=True)
        try:
            os.link(file_cache.cached(folders, wheel.sha256), named)
        except FileExistsError:
            pass
        except OSError:
            partial = _partial_of(named)
            shutil.copyfile(file_cache.cached(folders, wheel.sha256), partial)
            partial.replace(named)
    return named
