"""The hash and the owner of each file that a trial had mapped as code."""

from __future__ import annotations

import contextlib
import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

from fleet_agent.files import sha256_of
from fleet_agent.folders import Folders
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
        wheels = _wheel_owners([*venv.glob("lib/python*/site-packages"), *map(Path, python.package_folders)], paths)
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
        owners = _system_owners([path for path in new if not path.startswith(self._ours)])
        for path in new:
            self._known.pop(path, None)
            with contextlib.suppress(OSError):
                self._known[path] = [stamps[path], sha256_of(path), owners.get(path, "")]
        self._known = {path: known for path, known in self._known.items() if os.path.exists(path)}
        with contextlib.suppress(OSError):
            partial = self._file.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(self._known))
            partial.replace(self._file)


def _wheel_owners(folders: list[Path], paths: list[str]) -> dict[str, str]:
    names = {os.path.basename(path) for path in paths}
    owners = {}
    for record in (record for folder in folders for record in folder.resolve().glob("*.dist-info/RECORD")):
        project = record.parent.name.partition("-")[0].lower().replace("_", "-").replace(".", "-")
        with record.open(errors="replace", newline="") as file:
            for row in csv.reader(file):
                if row and row[0].rpartition("/")[2] in names:
                    owners[os.path.normpath(record.parent.parent / row[0])] = project
    return owners


def _system_owners(paths: list[str]) -> dict[str, str]:
    paths = [path for path in paths if path.startswith(("/usr/", "/lib", "/opt/"))]
    if paths and shutil.which("dpkg-query"):
        # Where /lib is a link to /usr/lib, dpkg may know a file by either name.
        names = {name: path for path in paths for name in (path, path.replace("/usr/", "/", 1))}
        found = (line.partition(": ") for line in _ask("dpkg-query", "--search", *names))
        return {names[name]: package.partition(":")[0] for package, _, name in found if name in names}
    if paths and shutil.which("rpm"):
        answers = {path: _ask("rpm", "--query", "--queryformat", "%{NAME}\\n", "--file", path) for path in paths}
        return {path: lines[0] for path, lines in answers.items() if lines and " " not in lines[0]}
    return {}


def _ask(*command: str) -> list[str]:
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.decode(errors="replace").splitlines()
