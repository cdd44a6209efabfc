"""Isolated venvs, built by uv from cached wheels and never changed afterwards."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path

import structlog

from fleet_agent import files
from fleet_agent.failures import no_space
from fleet_agent.folders import Folders, plain_name, remove
from fleet_agent.logins import Login
from fleet_agent.processes import Command, run_to_end
from fleet_proto.agent_pb2 import Environment, File
from fleet_proto.errors import FleetError, last_lines

# A venv's scripts hold its path, so it cannot be built aside and renamed. It counts only once it has this file.
_READY = "fleet-ready"

log = structlog.get_logger()


def folder_of(folders: Folders, environment: Environment) -> Path:
    return folders.environments / plain_name(environment.key)


def is_built(folders: Folders, environment: Environment) -> bool:
    return (folder_of(folders, environment) / _READY).exists()


async def build(folders: Folders, environment: Environment, login: Login, lock: int) -> None:
    if is_built(folders, environment):
        return
    began = time.monotonic()
    venv = folder_of(folders, environment)
    remove(venv)

    async def uv(*arguments: str) -> None:
        options = ["--quiet", "--no-config", "--offline", "--color=never", f"--cache-dir={folders.uv_cache}"]
        variables = {name: value for name, value in login.variables.items() if name in ("PATH", "LD_LIBRARY_PATH")}
        command = Command([str(folders.uv), *options, *arguments], variables, str(folders.machine))
        status, output = await run_to_end(command, lock)
        if status and ("No space left" in output or "quota exceeded" in output):
            raise no_space(folders)
        if status:
            raise FleetError("uv could not build the environment", "check the wheels named here", last_lines(output))

    try:
        await uv("venv", "--no-project", f"--python={environment.python.path}", str(venv))
        if environment.wheels:
            wheels = [str(_under_its_name(folders, wheel)) for wheel in environment.wheels]
            python = venv / "bin" / "python"
            await uv("pip", "install", f"--python={python}", "--no-index", "--no-deps", "--compile-bytecode", *wheels)
        (venv / _READY).touch()
    except BaseException:
        remove(venv)
        raise
    log.info("built environment", path=venv, wheels=len(environment.wheels), seconds=round(time.monotonic() - began, 2))


def _under_its_name(folders: Folders, wheel: File) -> Path:
    """The path stays the same from build to build, so uv unpacks each wheel once."""
    named = folders.wheels / plain_name(wheel.sha256) / plain_name(wheel.path)
    if not named.exists():
        named.parent.mkdir(exist_ok=True)
        try:
            os.link(files.cached(folders, wheel.sha256), named)
        except OSError:
            partial = named.with_suffix(".partial")
            shutil.copyfile(files.cached(folders, wheel.sha256), partial)
            partial.replace(named)
    return named
