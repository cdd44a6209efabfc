"""Opens the store, and owns its format. A `record` column holds a message of fleet_proto."""

import contextlib
import os
import random
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fleet_coordinator.errors import DiskFull, InputError
from fleet_coordinator.store.sqlite.read_only import connect_read_only
from fleet_proto.errors import FleetError

FORMAT = 1
_APPLICATION_ID = 0x666C7431
_BUSY_SECONDS = 60
_SWITCH_SECONDS = 2
_JOURNAL_BYTES = _LEAST_FREE_BYTES = 1 << 20
_CANNOT_WRITE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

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


# A job's id is its plan's number, a dot and a count, so one plan's jobs are a range of the key.
OF_PLAN = "BETWEEN ? AND ?"


def of_plan(number: int) -> tuple[str, str]:
    return f"{number}.", f"{number}.~"


class Database(sqlite3.Connection):
    """A commit waits for the disk, or for a file server, so writes that can wait share one."""

    def __init__(self, uri: str) -> None:
        super().__init__(uri, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)
        self._pending: list[tuple[str, Sequence[object]]] = []

    def write_later(self, statement: str, values: Sequence[object]) -> None:
        """Until the next `flush` or `transaction`."""
        self._pending.append((statement, values))

    def flush(self) -> None:
        """If it fails, all stays pending, so the store never has a later write without the earlier ones."""
        if self._pending:
            self.execute("BEGIN IMMEDIATE")
            with self:
                for statement, values in self._pending:
                    self.execute(statement, values)
            self._pending.clear()

    def drop_pending(self) -> None:
        self._pending.clear()


def open_database(path: Path | None) -> Database:
    """None gives one in memory. A store that cannot be written still opens, and only a write then fails."""
    if path is None:
        return _prepared(Database(":memory:"), Path())
    try:
        try:
            return _open_file(path)
        except sqlite3.OperationalError as error:
            if _code(error) not in _CANNOT_WRITE:
                raise
        is_empty = not path.exists() or not path.stat().st_size
        database = open_database(None) if is_empty else connect_read_only(path, Database)
        _check_format(database, path)
        database.execute("PRAGMA query_only = ON")
    except sqlite3.Error as error:
        raise store_error(error, path) from None
    return database


def _open_file(path: Path) -> Database:
    deadline = time.monotonic() + _SWITCH_SECONDS
    while True:
        database = _prepared(Database(path.absolute().as_uri()), path)
        # What keeps it open for this long is an earlier release at work. Its mode is then the only one to be had.
        if _use_rollback_journal(database) or time.monotonic() > deadline:
            return database
        database.close()
        time.sleep(random.uniform(0.01, 0.1))


def _prepared(database: Database, path: Path) -> Database:
    try:
        _check_format(database, path)
        if not _version(database):
            _create(database)
        database.execute("PRAGMA foreign_keys = ON")
    except BaseException:
        database.close()
        raise
    return database


def store_error(error: sqlite3.Error, path: Path) -> FleetError:
    if _code(error) == sqlite3.SQLITE_FULL or (_code(error) in _CANNOT_WRITE and _has_no_space(path.parent)):
        return DiskFull(f"no space is left for the store {path}: its disk is full", "free some, as with `fleet gc`")
    if _code(error) == sqlite3.SQLITE_BUSY:
        hint = "resume or end the command that is using it"
    elif isinstance(error, sqlite3.OperationalError):
        hint = "check that its folder can be written, and has space and quota left"
    else:
        hint = "move it aside to start a new one"
    return InputError(f"cannot use the store {path}: {error}", f"{hint}, or set FLEET_HOME to another folder")


def _code(error: sqlite3.Error) -> int:
    """Without the part that says which operation failed. An error of Python's module itself has none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _has_no_space(folder: Path) -> bool:
    disk = os.statvfs(folder)
    is_full = disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES or (disk.f_files > 0 and not disk.f_favail)
    return is_full and not disk.f_flag & os.ST_RDONLY


@contextlib.contextmanager
def transaction(database: Database, mode: str = "IMMEDIATE") -> Iterator[None]:
    database.flush()
    database.execute(f"BEGIN {mode}")
    with database:
        yield


def _version(database: Database) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _check_format(database: Database, path: Path) -> None:
    """Before anything is written."""
    with transaction(database, "DEFERRED"):
        (application,) = database.execute("PRAGMA application_id").fetchone()
        if application != _APPLICATION_ID and database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise InputError(f"{path} is not a fleet store", "move it aside, or set FLEET_HOME to another folder")
        if _version(database) > FORMAT:
            raise InputError(
                f"the store {path} has format {_version(database)}, and this fleet reads up to {FORMAT}",
                "upgrade fleet, or set FLEET_HOME to another folder",
            )


def _use_rollback_journal(database: Database) -> bool:
    """A write-ahead log needs shared memory, which two machines that share a home do not have.

    The journal's file stays between commits. That saves calls to a file server, and no machine can remember the file
    as absent when a crash on another one has left it to be rolled back.

    False if the store is in WAL mode, as earlier releases left it, and has to stay so because others have it open.
    """
    database.execute(f"PRAGMA journal_size_limit = {_JOURNAL_BYTES}")
    try:
        database.execute("PRAGMA journal_mode = PERSIST")
    except sqlite3.OperationalError as error:
        if _code(error) == sqlite3.SQLITE_BUSY:
            return False
        database.close()
        raise
    return True


def _create(database: Database) -> None:
    with transaction(database):
        if not _version(database):  # Another coordinator may have been first.
            for statement in _SCHEMA.split(";"):
                database.execute(statement)
            database.execute("INSERT INTO meta VALUES ('salt', ?)", [os.urandom(16).hex()])
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT}")
