"""Opens the store's file, and defines its format. A `record` column holds a serialized message of fleet_proto."""

import os
import random
import shutil
import sqlite3
import tempfile
import time
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.store.sqlite.database import CANNOT_WRITE, Database, StoreError

FORMAT = 1
_APPLICATION_ID = 0x666C7431
_LEAVE_WAL_SECONDS = 2
_JOURNAL_BYTES = 1 << 20

_SCHEMA = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE hosts (name TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE runs (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, status TEXT NOT NULL, started REAL NOT NULL, ended REAL,
    record BLOB NOT NULL
);
CREATE INDEX runs_by_start ON runs (started);
CREATE TABLE run_hosts (
    run TEXT NOT NULL REFERENCES runs, host TEXT NOT NULL, welcome BLOB, problem BLOB, PRIMARY KEY (run, host)
);
CREATE TABLE plans (
    run TEXT NOT NULL REFERENCES runs, number INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (run, number)
);
CREATE TABLE failures (
    run TEXT NOT NULL REFERENCES runs, plan INTEGER NOT NULL, cell TEXT NOT NULL, record BLOB NOT NULL,
    PRIMARY KEY (run, plan, cell)
);
CREATE TABLE jobs (run TEXT NOT NULL REFERENCES runs, id TEXT NOT NULL, record BLOB NOT NULL, PRIMARY KEY (run, id));
CREATE TABLE events (
    run TEXT NOT NULL, job TEXT NOT NULL, number INTEGER NOT NULL, kind TEXT NOT NULL, received REAL NOT NULL,
    record BLOB NOT NULL, PRIMARY KEY (run, job, number), FOREIGN KEY (run, job) REFERENCES jobs
);
CREATE TABLE logs (run TEXT NOT NULL REFERENCES runs, time REAL NOT NULL, record BLOB NOT NULL);
CREATE INDEX logs_by_run ON logs (run)
"""


def job_range(plan: int) -> tuple[str, str]:
    """Returns the bounds of a plan's job ids, for BETWEEN. A job's id is its plan's number, a dot and a count."""
    return f"{plan}.", f"{plan}.~"


def open_in_memory(path: Path) -> Database:
    """Opens an empty store in memory. `path` is only named in errors."""
    return _connect(":memory:", path)


def open_file(path: Path) -> Database:
    """Opens or creates the store. On a full or read-only disk it still opens, and only writing fails."""
    try:
        return _open_for_writing(path)
    except StoreError as error:
        if error.code not in CANNOT_WRITE:
            raise
    database = _connect_read_only(path) if path.exists() and path.stat().st_size else open_in_memory(path)
    _check_format(database)
    database.execute("PRAGMA query_only = ON")
    return database


def _open_for_writing(path: Path) -> Database:
    deadline = time.monotonic() + _LEAVE_WAL_SECONDS
    while True:
        database = _connect(path.absolute().as_uri(), path)
        # Only an earlier release keeps the store open in WAL mode until the deadline, and then that mode has to stay.
        if _use_rollback_journal(database) or time.monotonic() > deadline:
            return database
        database.close()
        time.sleep(random.uniform(0.01, 0.1))


def _connect(uri: str, path: Path) -> Database:
    database = Database(uri, path)
    try:
        _check_format(database)
        if not _format(database):
            _create_tables(database)
        database.execute("PRAGMA foreign_keys = ON")
    except BaseException:
        database.close()
        raise
    return database


def _connect_read_only(path: Path) -> Database:
    """Connects on a full or read-only disk, without taking locks. That is safe only because nobody can write."""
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


def _format(database: Database) -> int:
    return int(database.value("PRAGMA user_version"))


def _check_format(database: Database) -> None:
    """Refuses another program's database, or a store from a newer fleet, without writing to it."""
    path = database.path
    with database.transaction("DEFERRED"):
        if database.value("PRAGMA application_id") != _APPLICATION_ID and database.value("SELECT 1 FROM sqlite_master"):
            raise InputError(f"{path} is not a fleet store", "move it aside, or set FLEET_HOME to another folder")
        if _format(database) > FORMAT:
            raise InputError(
                f"the store {path} has format {_format(database)}, and this fleet reads up to {FORMAT}",
                "upgrade fleet, or set FLEET_HOME to another folder",
            )


def _use_rollback_journal(database: Database) -> bool:
    """Leaves the WAL mode of earlier releases. Returns False if other connections to the store prevent that.

    A write-ahead log needs shared memory, which two machines that share a home folder do not have.

    PERSIST keeps the journal's file between commits. That saves calls to a file server, and no machine can cache the
    file as absent when a crash on another machine has left a commit to roll back.
    """
    database.execute(f"PRAGMA journal_size_limit = {_JOURNAL_BYTES}")
    try:
        database.execute("PRAGMA journal_mode = PERSIST")
    except StoreError as error:
        if error.code == sqlite3.SQLITE_BUSY:
            return False
        database.close()
        raise
    return True


def _create_tables(database: Database) -> None:
    with database.transaction():
        if not _format(database):  # Another coordinator may have created them meanwhile.
            for statement in _SCHEMA.split(";"):
                database.execute(statement)
            database.execute("INSERT INTO meta VALUES ('salt', ?)", os.urandom(16).hex())
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT}")
