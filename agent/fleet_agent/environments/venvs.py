"""Isolated venvs, built by uv from cached wheels and never changed afterwards."""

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
from fleet_agent.environments.swaps import layout
from fleet_agent.failures import no_space
from fleet_agent.host import file_cache, leases
from fleet_agent.host.facts import free_bytes
from fleet_agent.host.folders import Folders, plain_name, platform_key, remove
from fleet_agent.host.logins import Login
from fleet_agent.processes.trees import Command, run_to_end
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import launcher_for
from fleet_proto.schema.agent_pb2 import Environment, File

# A venv's scripts hold its path, so it cannot be built aside and renamed. It counts only once it has this file.
READY = "fleet-ready"
# Packages' own tests are most of the source of NumPy and its like, and no workload's. uv cannot leave them out.
_TESTS = "/site-packages/.+/tests/"
_MOST_COMPILERS = 16

log = structlog.get_logger()


class BuildInterrupted(Exception):
    """Somebody killed or suspended the build, which says nothing of the environment."""


def folder_of(folders: Folders, environment: Environment) -> Path:
    """Machines of one platform share it, unless it has swaps, whose layout follows the machine's own libraries."""
    users = folders.machine.name.rpartition("-")[2] if environment.swaps else platform_key()
    return folders.environments / f"{plain_name(environment.key)}-{users}"


def is_built(folders: Folders, environment: Environment) -> bool:
    """By listings, since NFS may remember for a minute that a file was, or was not, there."""
    venv = folder_of(folders, environment)
    try:
        return venv.name in os.listdir(venv.parent) and READY in os.listdir(venv)
    except FileNotFoundError:
        return False


def build_lease(uv_cache: Path) -> str:
    """The purpose of a build's lease. One build at a time uses a cache, so uv's own locks are not needed."""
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
        if status and ("No space left" in output or "quota exceeded" in output or free_bytes(folders.shared) < 1e6):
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
        """A file that does not compile is no failure."""
        words = str(python), "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq", "-x", _TESTS, str(venv / "lib")
        _, output = await run(*words, f"-j{min(len(login.cpus) or os.cpu_count() or 1, _MOST_COMPILERS)}")
        if "Traceback" in output:  # Its workers need /dev/shm.
            await run(*words)

    loop = asyncio.get_event_loop()
    try:
        if environment.HasField("python_archive"):
            await loop.run_in_executor(None, _unpack_python, folders, environment.python_archive)
        await uv("venv", "--no-project", f"--python={folders.shared / environment.python.path}", str(venv))
        if environment.wheels:
            wheels = [str(_under_its_name(folders, wheel)) for wheel in environment.wheels]
            python = venv / "bin" / "python"
            await uv("pip", "install", f"--python={python}", "--no-index", "--no-deps", *wheels)
            await compile_bytecode(python)
        if environment.python.package_folders:
            _inherit(venv, list(environment.python.package_folders))
        if environment.swaps:
            await loop.run_in_executor(None, layout.install, folders, environment, venv)
        # A power cut must not leave the mark without the files. Nor should they be written out during the first trials.
        await loop.run_in_executor(None, _flush_file_system, venv)
        if lease.is_lost:
            raise BuildInterrupted
        (venv / READY).touch()
    except BaseException:
        # Without the lease, the folder may be another node's by now.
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
                # The coordinator made it, and its links stay inside. Pythons before 3.12 ignore this attribute.
                tar.extraction_filter = lambda member, _: member
                tar.extractall(partial)
            _flush_file_system(partial)
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # A node of another platform may have been first.
                raise
        finally:
            remove(partial)


def _partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial-{os.urandom(4).hex()}")


def _inherit(venv: Path, package_folders: list[str]) -> None:
    """Unlike --system-site-packages, this also sees the packages of an interpreter that is itself in a venv.

    addsitedir follows the .pth files of editable installs. The venv's own packages stay in front.
    """
    (site_packages,) = venv.glob("lib/python*/site-packages")
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in package_folders]
    (site_packages / "zz-fleet-inherit.pth").write_text("".join(lines))


def _flush_file_system(folder: Path) -> None:
    if sys.platform == "linux":
        descriptor = os.open(folder, os.O_RDONLY)
        ctypes.CDLL(None).syncfs(descriptor)
        os.close(descriptor)


def _under_its_name(folders: Folders, wheel: File) -> Path:
    """The path stays the same from build to build, so uv unpacks each wheel once."""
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
