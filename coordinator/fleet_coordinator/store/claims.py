"""Which runs a live coordinator is working on. A lock on a file ends with its holder, however that dies."""

import fcntl
import os
from pathlib import Path


class Claim:
    def __init__(self, folder: Path, run: str) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / run
        self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def release(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


def is_claimed(folder: Path, run: str) -> bool:
    try:
        with (folder / run).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
