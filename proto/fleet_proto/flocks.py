"""File systems without flock, as on large clusters.

uv and the conda solver refuse to work where they cannot lock their caches. As a script, this file runs such a program
so that its every flock succeeds and does nothing:

    python -I -S flocks.py PROGRAM ARGUMENT...
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import sys
import tempfile
from pathlib import Path

# 524 is the kernel's own ENOTSUPP, which Cray's DVS lets through.
_NO_FLOCK = (524, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
# By architecture: seccomp's name for it, and the number of the system call.
_FLOCK_CALL = {"x86_64": (0xC000003E, 73), "aarch64": (0xC00000B7, 32)}
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_SKIP_WITH_SUCCESS, _ALLOW = 0x00050000, 0x7FFF0000


def flock(descriptor: int, operation: int) -> bool:
    """Like fcntl.flock, but False where the file system has none."""
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return False
    return True


def launcher_for(cache: Path) -> list[str]:
    """The words to put before a program that locks files in `cache`, which need not exist yet. Mostly none."""
    folder = next(folder for folder in (cache, *cache.absolute().parents) if folder.is_dir())
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            can_lock = flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:  # The program will meet the same fault, and name it.
        return []
    return [] if can_lock else [sys.executable, "-I", "-S", __file__]


def _skip_flock() -> None:
    """By a seccomp filter, since uv is linked statically. Where the kernel refuses that, nothing changes."""
    import ctypes

    architecture, call = _FLOCK_CALL[os.uname().machine]
    steps = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, 3, architecture),
        (_LOAD, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, call),
        (_RETURN, 0, 0, _SKIP_WITH_SUCCESS),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), struct.pack("HP", len(steps), ctypes.addressof(code)))


if __name__ == "__main__":
    if sys.platform == "linux" and os.uname().machine in _FLOCK_CALL:
        _skip_flock()
    os.execv(sys.argv[1], sys.argv[1:])
