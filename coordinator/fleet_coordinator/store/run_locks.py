"""Marks the runs that a live coordinator is working on, with a file lock that is freed however its holder dies.

These are POSIX locks, like SQLite's own, because some cluster file systems keep `flock` within one node.
"""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from fleet_coordinator.errors import InputError

_ATTEMPTS = 25
# A process does not see its own POSIX locks, and loses one as soon as it closes any descriptor of the file.
_held_by_this_process: set[Path] = set()


class RunLock:
    def __init__(self, folder: Path, run: str) -> None:
        self._path = folder / run
        with lock_folder(folder, fcntl.LOCK_SH):
            # Retry, because `locked_since` in another process holds the lock for an instant.
            for _ in range(0 if self._path in _held_by_this_process else _ATTEMPTS):
                if self._try_lock():
                    _held_by_this_process.add(self._path)
                    return
                time.sleep(0.02)
        raise InputError(f"run {run} is still running", f"`fleet show {run}` tells how far it is")

    def _try_lock(self) -> bool:
        with contextlib.ExitStack() as on_failure:
            self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o666)
            on_failure.callback(os.close, self._descriptor)
            with contextlib.suppress(BlockingIOError, PermissionError, FileNotFoundError):
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The previous holder may have removed the file between `open` and `lockf`.
                if os.path.samestat(os.fstat(self._descriptor), self._path.stat()):
                    os.utime(self._descriptor)
                    on_failure.pop_all()
                    return True
        return False

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
        os.close(self._descriptor)
        _held_by_this_process.discard(self._path)


@contextlib.contextmanager
def lock_folder(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Holds the lock of the whole folder. While it is held exclusively, no run can start or resume."""
    folder.mkdir(exist_ok=True)
    with (folder / ".lock").open("a+b") as lock:
        fcntl.lockf(lock, mode)
        yield


def locked_since(folder: Path, run: str) -> float | None:
    """Returns when a run was locked, or None if it is not. The time is the file system's, as in files' mtimes."""
    path = folder / run
    with contextlib.suppress(OSError):
        if path in _held_by_this_process:
            return path.stat().st_mtime
        with path.open("rb") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return os.fstat(file.fileno()).st_mtime
    return None


def locked_runs(folder: Path) -> dict[str, float]:
    runs = [path.name for path in folder.glob("*") if re.fullmatch(r"[0-9a-f]{8}", path.name) and path.is_file()]
    return {run: since for run in runs if (since := locked_since(folder, run))}
