"""The blob stores, which keep each version of a project's files once, so that only new files have to be shipped."""

from __future__ import annotations

import os
import shutil
import time
import zipfile
from pathlib import Path
from typing import Iterable

from fleet_agent.host.folders import Folders, plain_name
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.contents import EXECUTABLE, LINK, blob_id

_CYTHON_SOURCES = (".pyx", ".pxd", ".pxi")


class BlobStore:
    def __init__(self, folders: Folders, name: str) -> None:
        self._folder = folders.sources / plain_name(name)

    def missing(self, ids: Iterable[str]) -> list[str]:
        present = set(os.listdir(self._folder)) if self._folder.is_dir() else set()
        return sorted(set(ids) - present)

    def paths(self, ids: Iterable[str]) -> list[Path]:
        """Leaves out the blobs that the store lacks."""
        wanted = set(ids)
        return [self._folder / blob for blob in wanted.difference(self.missing(wanted))]

    def add(self, blobs: Iterable[tuple[str, bytes]]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / f"partial-{os.urandom(4).hex()}"
        for blob, data in blobs:
            partial.write_bytes(data)
            partial.replace(self._folder / plain_name(blob))

    def add_zip(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            self.add((name, archive.read(name)) for name in archive.namelist())

    def check_out(self, entries: Iterable[SourceTree.Entry], top: Path) -> bool:
        """Writes copies, since a build may change its sources. Returns False if a blob is missing or was damaged."""
        # All files get one time, so that the order of writing does not decide what `make` and its like do.
        written = int(time.time()) - 60
        # Links come last and the deepest first, so that nothing is written through one.
        for entry in sorted(entries, key=lambda entry: (entry.mode == LINK, -len(entry.path))):
            name, blob = os.fsdecode(entry.path), self._folder / plain_name(entry.blob)
            if name.startswith("/") or ".." in name.split("/"):
                raise FleetError(f"the project has a file outside its own folder: {name}", "do not trust it")
            data = blob.read_bytes() if blob.exists() else None
            # Blobs are not flushed, so a power cut may have emptied one. Only git's usual ids can be checked.
            if data is None or (len(entry.blob) == 40 and blob_id(data) != entry.blob):
                shutil.rmtree(self._folder, ignore_errors=True)
                return False
            path = top / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.mode == LINK:
                path.symlink_to(os.fsdecode(data))
            else:
                path.write_bytes(data)
                path.chmod(0o755 if entry.mode == EXECUTABLE else 0o644)
                # Cython would otherwise keep a generated file that is older than its source's last edit.
                seconds = written + 2 if name.endswith(_CYTHON_SOURCES) else written
                os.utime(path, (seconds, seconds))
        return True
