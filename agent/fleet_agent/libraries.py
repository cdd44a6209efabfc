"""The hash and the owner of each file that a trial had mapped as code."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from fleet_agent.files import sha256_of
from fleet_agent.folders import Folders
from fleet_agent.owners import package_folders, system_owners, wheel_owners
from fleet_proto.errors import as_text
from fleet_proto.evidence_pb2 import Interpreter, Library


class Libraries:
    """Remembers its answers on disk: hashing torch, or asking dpkg, takes longer than a small trial."""

    def __init__(self, folders: Folders) -> None:
        self._file = folders.machine / "libraries.json"
        self._ours = f"{os.path.realpath(folders.machine)}/"
        # From a path to its stamp, its hash and its system package.
        self._known: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(self._file.read_text())

    def describe(self, paths: list[str], venv: Path, python: Interpreter) -> list[Library]:
        stats = {}
        for path in paths:
            with contextlib.suppress(OSError):
                stats[path] = os.stat(path)
        self._learn({path: f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}" for path, stat in stats.items()})
        wheels = wheel_owners(package_folders(venv, python), paths)
        libraries = []
        for path in paths:
            _, sha256, system_package = self._known.get(path, ["", "", ""]) if path in stats else ["", "", ""]
            interpreter = path == python.path or path.startswith(f"{self._ours}pythons/")
            interpreter = interpreter or "/lib-dynload/" in path or "/libpython3" in path
            package = wheels.get(path) or ("python" if interpreter else system_package)
            size = stats[path].st_size if path in stats else 0
            libraries.append(Library(path=as_text(path), sha256=sha256, size=size, package=package))
        return libraries

    def _learn(self, stamps: dict[str, str]) -> None:
        new = [path for path, stamp in stamps.items() if self._known.get(path, [""])[0] != stamp]
        if not new:
            return
        owners = system_owners([path for path in new if not path.startswith(self._ours)])
        for path in new:
            self._known.pop(path, None)
            with contextlib.suppress(OSError):
                self._known[path] = [stamps[path], sha256_of(path), owners.get(path, "")]
        self._known = {path: known for path, known in self._known.items() if os.path.exists(path)}
        with contextlib.suppress(OSError):
            partial = self._file.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(self._known))
            partial.replace(self._file)
