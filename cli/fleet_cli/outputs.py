"""Where a command's result goes: to stdout, as text or JSON, or into a file."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from fleet_cli.render.documents.encoding import Document, print_document
from fleet_cli.render.text import print_lines
from fleet_coordinator.errors import InputError


def print_result(as_json: bool, document: Callable[[], Document], lines: Callable[[], Iterable[str]]) -> None:
    if as_json:
        print_document(document())
    else:
        print_lines(lines())


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Replaces a file only once the new one is complete. A device or pipe, such as /dev/stdout, is written to."""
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
