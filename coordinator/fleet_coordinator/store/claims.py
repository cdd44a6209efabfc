"""Which runs a live coordinator is working on. A lock on a file ends with its holder, however that dies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from fleet_coordinator.errors import InputError


class Claim:
    def __init__(self, folder: Path, run: str) -> None:
        self._path = folder / run
        with no_new_claims(folder, fcntl.LOCK_SH):
            self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
            # Whoever only looks holds the lock for an instant.
            for _ in range(25):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.utime(self._descriptor)
                    return
                time.sleep(0.02)
        os.close(self._descriptor)
        raise InputError(f"run {run} is still running", f"`fleet show {run}` tells how far it is")

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


@contextlib.contextmanager
def no_new_claims(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    with (folder / ".lock").open("a+b") as lock:
        fcntl.flock(lock, mode)
        yield


def claimed_since(folder: Path, run: str) -> float | None:
    with contextlib.suppress(FileNotFoundError), (folder / run).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return os.fstat(file.fileno()).st_mtime
    return None
