"""Files that a command writes. One appears only when it is whole, so a failure leaves the old one as it was."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fleet_coordinator.errors import InputError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A device or a pipe, such as /dev/stdout, is written to and not replaced."""
    import shutil

    is_special = path.exists() and not path.is_file()
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder", "give a file's name to -o")
        target = path if is_special else path.resolve()
        with tempfile.TemporaryDirectory(prefix=".fleet-", dir=None if is_special else target.parent) as folder:
            with open(Path(folder, "partial"), "w+b") as file:
                yield file
                file.seek(0)
                if is_special:
                    with target.open("wb") as device:
                        shutil.copyfileobj(file, device)
            if not is_special:
                os.replace(file.name, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", "choose another file with -o") from None


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode(errors="replace"))
