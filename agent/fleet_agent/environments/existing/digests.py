"""Hashes of installed files. A file is read only if no installer has recorded its hash, or if it looks edited."""

from __future__ import annotations

import functools
import hashlib
import os
import stat
from typing import Iterable

from fleet_agent.host.file_cache import sha256_of

# Installers write these files of a .dist-info, each in its own way.
_INSTALLERS_OWN = frozenset({"INSTALLER", "REQUESTED", "RECORD", "direct_url.json", "uv_cache.json", "uv_build.json"})


def is_bytecode(path: str) -> bool:
    """A .pyc outside __pycache__ does not count, since it is the module itself."""
    return "__pycache__/" in path


def tells_the_build(path: str) -> bool:
    """Whether a package's file is the same wherever, and by whichever installer, the package is installed."""
    if "-info/" in path:
        name = path.rpartition("/")[2]
        return name not in _INSTALLERS_OWN and name != "installed-files.txt"
    return not is_bytecode(path)


def looks_untouched(path: str, size: int, installed: float) -> bool:
    """Whether a file has its recorded size, and is no newer than its record. A negative size is unknown."""
    try:
        found = os.stat(path)
    except OSError:
        return False
    return found.st_mtime <= installed and (size < 0 or found.st_size == size)


def digest_of(path: str) -> str:
    """Returns a file's SHA-256 in hexadecimal, or "" if there is no such file to read."""
    try:
        found = os.stat(path)
        is_file = stat.S_ISREG(found.st_mode)
        return _hash(path, found.st_ino, found.st_size, found.st_ctime_ns) if is_file else ""
    except OSError:
        return ""


@functools.lru_cache(maxsize=1 << 15)
def _hash(path: str, *stamp: int) -> str:
    return sha256_of(path)


def combined(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(lines)).encode(errors="replace")).hexdigest()[:32]
