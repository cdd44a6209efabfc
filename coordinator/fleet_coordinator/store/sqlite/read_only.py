"""Reads a store that SQLite would first have to write to, where it cannot: the disk is full, or read-only."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

C = TypeVar("C", bound=sqlite3.Connection)


def connect_read_only(path: Path, connect: Callable[[str], C]) -> C:
    """`connect` takes a URI. This takes no locks, so it is only for when an ordinary connection has failed."""
    path = path.resolve()
    log, journal = (path.with_name(f"{path.name}-{suffix}") for suffix in ("wal", "journal"))
    if log.exists():
        # An earlier release was killed and left its write-ahead log. In this mode, the log's index is kept in memory.
        database = connect(f"{path.as_uri()}?mode=ro&vfs=unix-none")
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        return database
    if not _is_hot(journal):
        return connect(f"{path.as_uri()}?immutable=1")
    # A writer died in the middle of a commit, which has to be rolled back in a copy.
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
        for file in (path, journal):
            shutil.copyfile(file, Path(folder, file.name))
        database = connect(Path(folder, path.name).as_uri())
        database.execute("PRAGMA user_version")
    return database


def _is_hot(journal: Path) -> bool:
    """A commit ends by zeroing the journal's header."""
    if not journal.exists():
        return False
    with journal.open("rb") as file:
        return any(file.read(1))
