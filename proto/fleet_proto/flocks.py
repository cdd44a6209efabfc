"""Copes with file systems that have no flock, as on large clusters.

uv and the conda solver refuse to work where they cannot lock their caches. As a script, this file runs such a program
so that every flock call succeeds and does nothing:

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

# 524 is the kernel's own ENOTSUPP, which Cray's DVS file system leaks to programs.
_NO_FLOCK = (524, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
# For each architecture: its AUDIT_ARCH constant, and the number of the flock system call.
_FLOCK_CALL = {"x86_64": (0xC000003E, 73), "aarch64": (0xC00000B7, 32)}
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_SKIP_WITH_SUCCESS, _ALLOW = 0x00050000, 0x7FFF0000


def flock(descriptor: int, operation: int) -> bool:
    """Calls fcntl.flock, and returns False if the file system does not support it."""
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return False
    return True


def launcher_for(cache: Path) -> list[str]:
    """Returns the command prefix for a program that locks files in `cache`: empty if flock works there."""
    folder = next(folder for folder in (cache, *cache.absolute().parents) if folder.is_dir())
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            can_lock = flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:  # The program will hit the same error, and report it.
        return []
    return [] if can_lock else [sys.executable, "-I", "-S", __file__]


def _skip_flock() -> None:
    """Makes flock a no-op with a seccomp filter, if the kernel allows one. LD_PRELOAD cannot, since uv is static."""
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
