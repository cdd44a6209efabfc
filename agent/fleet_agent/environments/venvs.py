"""Builds isolated environments, from cached wheels and parts. An environment never changes once it is built."""

from __future__ import annotations

import os
import shutil
import tarfile
import time
from pathlib import Path

import structlog

from fleet_agent.environments import overlays
from fleet_agent.environments.parts import assembly, store
from fleet_agent.environments.sites import TESTS, site_packages
from fleet_agent.environments.swaps import layout
from fleet_agent.environments.tools import BuildInterrupted, BuildTools
from fleet_agent.environments.variables import existing_prefix
from fleet_agent.environments.wheel_bytecode import WheelBytecode
from fleet_agent.host import file_cache, leases, reservations
from fleet_agent.host.facts import platform_key
from fleet_agent.host.folders import Folders, flush_file_system, plain_name, remove
from fleet_agent.host.logins import Login
from fleet_agent.processes.threads import in_thread
from fleet_proto.schema.agent_pb2 import Environment, File, Needs

# A venv's scripts hold its path, so it cannot be built elsewhere and renamed. This file marks a finished venv.
READY = "fleet-ready"

log = structlog.get_logger()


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


async def build(folders: Folders, environment: Environment, login: Login, lock: int, run: str = "") -> None:
    """Reserves the environment's parts for `run`, since only the agent knows the keys of copied ones."""
    if environment.parts and run:
        needs = Needs(run=run, environments=map(store.key_of, environment.parts))
        await in_thread(lambda: reservations.reserve(folders, needs))
    with await leases.alone(folders.leases, build_lease(folders.uv_cache)) as lease:
        if not is_built(folders, environment):
            await _build(environment, BuildTools(folders, login, lock, lease))


async def _build(environment: Environment, tools: BuildTools) -> None:
    began, folders = time.monotonic(), tools.folders
    venv = folder_of(folders, environment)
    remove(venv)
    try:
        await _fill(environment, venv, tools)
        if environment.python.package_folders:
            _inherit(site_packages(venv, environment.python), list(environment.python.package_folders))
        if environment.swaps:
            await in_thread(lambda: layout.install(folders, environment, venv))
        prefix = existing_prefix(environment)
        if prefix:  # This comes last, so that nothing is written through a link.
            _link_data(prefix, venv)
        # Flush now, so that a power cut cannot leave READY without the files, and write-back disturbs no trial.
        await in_thread(lambda: flush_file_system(venv))
        if tools.lease.is_lost:
            raise BuildInterrupted
        (venv / READY).touch()
    except BaseException:
        # Without the lease, another node may be building in this folder by now.
        if not tools.lease.is_lost:
            remove(venv)
        raise
    seconds = round(time.monotonic() - began, 2)
    log.info("built environment", path=venv, wheels=len(environment.wheels), seconds=seconds)


async def _fill(environment: Environment, venv: Path, tools: BuildTools) -> None:
    """Makes the folder, with its interpreter, packages, overlay and bytecode."""
    folders = tools.folders
    if environment.HasField("python_archive"):
        await in_thread(lambda: _unpack_python(folders, environment.python_archive))
    if not environment.python.is_conda:
        await tools.uv("venv", "--no-project", f"--python={folders.shared / environment.python.path}", str(venv))
    wheels = [str(_named_wheel(folders, wheel)) for wheel in environment.wheels]
    stored = WheelBytecode(wheels, venv, environment.python)
    if environment.parts or environment.python.is_conda:
        await assembly.fill(environment, venv, wheels, stored, tools)
    elif wheels:
        await tools.uv("pip", "install", f"--python={venv / 'bin' / 'python'}", "--no-index", "--no-deps", *wheels)
        await in_thread(stored.restore)
        if environment.HasField("overlay"):
            await in_thread(lambda: overlays.apply(folders, environment, venv))
        await _compile_bytecode(venv, tools)
    if not environment.HasField("overlay"):
        await in_thread(stored.keep)


async def _compile_bytecode(venv: Path, tools: BuildTools) -> None:
    """Compiles the venv's modules, ignoring any that have errors. Unlike uv, compileall can leave out the tests."""
    # -B keeps the interpreter from writing bytecode into its own standard library.
    python = str(venv / "bin" / "python"), "-I", "-S", "-B", "-W", "ignore"
    command = *python, "-m", "compileall", "-qq", "-x", f"/{TESTS.pattern}", str(venv / "lib")
    _, output = await tools.run(*command, f"-j{tools.workers}")
    if "Traceback" in output:  # compileall's workers need /dev/shm, so try again without them.
        await tools.run(*command)


def _unpack_python(folders: Folders, archive: File) -> None:
    folder = folders.pythons / plain_name(archive.sha256[:16])
    if not folder.exists():
        partial = _partial_of(folder)
        try:
            with tarfile.open(file_cache.cached(folders, archive.sha256)) as tar:
                # The coordinator made the archive, so it is trusted. Pythons before 3.12 ignore this attribute.
                tar.extraction_filter = lambda member, _: member
                tar.extractall(partial)
            flush_file_system(partial)
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # A node of another platform may have unpacked the same archive first.
                raise
        finally:
            remove(partial)


def _partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial-{os.urandom(4).hex()}")


def _inherit(site: Path, package_folders: list[str]) -> None:
    """Adds the inherited folders to the venv's sys.path, behind its own packages.

    Unlike --system-site-packages, this works for an interpreter that is itself in a venv. addsitedir also follows the
    .pth files of editable installs.
    """
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in package_folders]
    (site / "zz-fleet-inherit.pth").write_text("".join(lines))


def _link_data(prefix: Path, venv: Path) -> None:
    """Packages look for libraries and data under sys.prefix, as conda's `ctypes.util.find_library` does."""
    for path in (*prefix.iterdir(), *prefix.glob("lib/*")):
        link = venv / path.relative_to(prefix)
        if not (os.path.lexists(link) or path.name.startswith(("python", "fleet-", "."))):
            link.symlink_to(path)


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
