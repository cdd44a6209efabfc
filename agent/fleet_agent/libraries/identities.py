"""Describes each file that a trial had mapped as code: its hash, its package, and which known library it is."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
from pathlib import Path
from typing import NamedTuple

from fleet_agent.host.file_cache import sha256_of
from fleet_agent.host.folders import Folders
from fleet_agent.libraries.owners import package_folders, package_owners, system_owners
from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import Interpreter, Library


class _CacheEntry(NamedTuple):
    # The file's device, inode, size and modification time.
    stamp: str
    system_package: str
    # A serialised Library, in hexadecimal, with the fields that depend only on the file's content.
    content: str


class Libraries:
    """Describes libraries, with a cache on disk: hashing torch, or asking dpkg, takes longer than a small trial."""

    def __init__(self, folders: Folders) -> None:
        self._file = folders.machine / f"libraries-{_rules_version()}.json"
        self._fleet_root = f"{os.path.realpath(folders.machine.parent)}/"
        self._shipped_pythons = f"{os.path.realpath(folders.pythons)}/"
        self._known: dict[str, _CacheEntry] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._known = {
                path: _CacheEntry(*known) for path, known in dict(json.loads(self._file.read_text())).items()
            }

    def describe(self, paths: list[str], venv: Path, python: Interpreter) -> list[Library]:
        problems = self._update_cache(paths)
        owners = package_owners(package_folders(venv, python), paths)
        libraries = []
        for path in paths:
            library = Library(problem=problems.get(path, ""))
            if path not in problems:
                library.MergeFromString(bytes.fromhex(self._known[path].content))
                library.package = self._known[path].system_package
            interpreter = path == python.path or path.startswith(self._shipped_pythons)
            interpreter = interpreter or "/lib-dynload/" in path or "/libpython3" in path
            library.path = as_text(path)
            # conda has the interpreter's library in a package of its own.
            owner = "" if interpreter and "/site-packages/" not in path else owners.get(path)
            library.package = owner or ("python" if interpreter else library.package)
            libraries.append(library)
        return libraries

    def _update_cache(self, paths: list[str]) -> dict[str, str]:
        """Caches the new or changed files. Returns an error for each unreadable one, which is not cached."""
        # Environments share files through hard links, so a new path may have a stamp that is already known.
        contents = {known.stamp: known.content for known in self._known.values()}
        problems, new = {}, {}
        for path in paths:
            try:
                status = os.stat(path)
                stamp = f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
                if not stat.S_ISREG(status.st_mode):
                    problems[path] = "not an ELF file"
                elif path not in self._known or self._known[path].stamp != stamp:
                    new[path] = stamp, contents.get(stamp) or _content(path, status.st_size)
            except FileNotFoundError:
                problems[path] = "deleted"
            except OSError as error:
                problems[path] = error.strerror or str(error)
        if new:
            owners = system_owners([path for path in new if not path.startswith(self._fleet_root)])
            self._known = {path: known for path, known in self._known.items() if path in paths or os.path.exists(path)}
            for path, (stamp, content) in new.items():
                self._known[path] = _CacheEntry(stamp, owners.get(path, ""), content)
            with contextlib.suppress(OSError):
                partial = self._file.with_suffix(f".{os.getpid()}")
                partial.write_text(json.dumps(self._known))
                partial.replace(self._file)
        return problems


def _content(path: str, size: int) -> str:
    from fleet_agent.libraries.elf import examine

    library = examine(path)
    library.sha256, library.size = sha256_of(path), size
    return library.SerializeToString().hex()


def _rules_version() -> str:
    """Hashes the code that identifies libraries, so that an agent never uses results cached by different code."""
    sources = [Path(__file__), *sorted(Path(__file__).with_name("elf").glob("*.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]
