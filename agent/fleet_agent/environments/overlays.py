"""Changes some files of a venv's packages, for an experiment that mixes the code of two versions."""

from __future__ import annotations

import contextlib
import glob
import zipfile
from pathlib import Path

from fleet_agent.environments.sites import site_packages
from fleet_agent.host import file_cache
from fleet_agent.host.folders import Folders
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment


def apply(folders: Folders, environment: Environment, venv: Path) -> list[str]:
    """Returns the names of the files that it wrote."""
    site, overlay = site_packages(venv, environment.python), environment.overlay
    for name in overlay.removed:
        _clear(site, name)
    with zipfile.ZipFile(file_cache.cached(folders, overlay.archive.sha256)) as archive:
        for name in archive.namelist():
            path = _clear(site, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.read(name))
        return archive.namelist()


def _clear(site: Path, name: str) -> Path:
    """Unlinks a file and its bytecode. Writing to either would change every venv that has a hard link to it."""
    if name.startswith("/") or ".." in name.split("/"):
        raise FleetError(f"{name} lies outside the environment", "check the wheel that holds it")
    path = site / name
    bytecode = path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc") if path.suffix == ".py" else ()
    for each in (path, *bytecode):
        with contextlib.suppress(FileNotFoundError):
            each.unlink()
    return path
