"""Keeps the folder with a cell's files as they were shipped, without anything that an earlier trial left there."""

from __future__ import annotations

import os
import shutil
import stat
from pathlib import Path, PurePosixPath
from typing import Iterable

from fleet_agent.host import file_cache
from fleet_agent.host.folders import Folders, remove
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File

# Every copied file gets this modification time, so any other time means that a trial wrote to the file.
_PRISTINE_MTIME = 946_684_800


def inside(folder: Path, relative: str) -> Path:
    path = PurePosixPath(relative)
    if path.is_absolute() or ".." in path.parts:
        raise FleetError(f"the agent cannot place a file at {relative!r}")
    return folder / path


def restore(folders: Folders, workspace: Path, wanted: Iterable[File]) -> None:
    """Copies only the files that are absent or changed, so that large data is copied once in a run."""
    absent = {inside(workspace, file.path): file for file in wanted}
    needed_folders = {parent for path in absent for parent in path.parents}

    def tidy(folder: Path) -> None:
        folder.chmod(0o700)
        for path in list(folder.iterdir()):
            found = path.lstat()
            if path in needed_folders and stat.S_ISDIR(found.st_mode):
                tidy(path)
            elif path in absent and (found.st_size, found.st_mtime) == (absent[path].size, _PRISTINE_MTIME):
                del absent[path]
            else:
                remove(path)

    workspace.mkdir(parents=True, exist_ok=True)
    tidy(workspace)
    for path, file in absent.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file_cache.cached(folders, file.sha256), path)
        path.chmod(0o700 if file.executable else 0o600)
        os.utime(path, (_PRISTINE_MTIME, _PRISTINE_MTIME))
