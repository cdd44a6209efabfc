"""Reads a store on a full or read-only disk, where an ordinary connection fails because SQLite first has to write."""

import shutil
import tempfile
from pathlib import Path

from fleet_coordinator.store.sqlite.database import Database


def connect_read_only(path: Path) -> Database:
    """Connects without taking locks, which is safe only where nobody can write."""
    store = path.resolve()
    log, journal = (store.with_name(f"{store.name}-{suffix}") for suffix in ("wal", "journal"))
    if log.exists():
        # An earlier release was killed and left its write-ahead log. Exclusive mode keeps the log's index in memory.
        database = Database(f"{store.as_uri()}?mode=ro&vfs=unix-none", path)
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        return database
    if not _has_unfinished_commit(journal):
        return Database(f"{store.as_uri()}?immutable=1", path)
    # A writer died in the middle of a commit. The first read of a writable copy rolls that commit back.
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder:
        for file in (store, journal):
            shutil.copyfile(file, Path(folder, file.name))
        database = Database(Path(folder, store.name).as_uri(), path)
        database.execute("PRAGMA user_version")
    return database


def _has_unfinished_commit(journal: Path) -> bool:
    if not journal.exists():
        return False
    with journal.open("rb") as file:
        return any(file.read(1))  # A commit ends by zeroing the journal's header.
