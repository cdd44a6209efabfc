"""Opens the store, and owns its format. A `record` column holds a message of fleet_proto."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from fleet_coordinator.errors import InputError

FORMAT = 1
_APPLICATION_ID = 0x666C7431
_BUSY_SECONDS = 60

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


def open_database(path: Path) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
        _check_format(database, path)
        _use_write_ahead_log(database)
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA foreign_keys = ON")
        if not _version(database):
            _create(database)
    except sqlite3.Error as error:
        raise store_error(error, path) from None
    return database


def store_error(error: sqlite3.Error, path: Path) -> InputError:
    damaged = not isinstance(error, sqlite3.OperationalError)
    hint = "move it aside to start a new one" if damaged else "check that its folder can be written and has space"
    return InputError(f"cannot use the store {path}: {error}", f"{hint}, or set FLEET_HOME to another folder")


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, mode: str = "IMMEDIATE") -> Iterator[None]:
    database.execute(f"BEGIN {mode}")
    with database:
        yield


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _check_format(database: sqlite3.Connection, path: Path) -> None:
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


def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    """SQLite does not wait for a busy store here, as it does elsewhere."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _create(database: sqlite3.Connection) -> None:
    with transaction(database):
        if not _version(database):  # Another coordinator may have been first.
            for statement in _SCHEMA.split(";"):
                database.execute(statement)
            database.execute("INSERT INTO meta VALUES ('salt', ?)", [os.urandom(16).hex()])
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT}")
