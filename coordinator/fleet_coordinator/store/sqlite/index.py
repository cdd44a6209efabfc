"""The file that caches each run's listing and search terms. It is only a cache, so its errors are ignored."""

import contextlib
import sqlite3
from pathlib import Path

# A write-ahead log would be unsafe on a file server.
_SCHEMA = """
PRAGMA journal_mode = DELETE;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS listings (run TEXT PRIMARY KEY, stamp TEXT, listing TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS terms (run TEXT PRIMARY KEY, terms TEXT);
"""
_APPLICATION_ID = b"flti"
# Where SQLite's header holds the application id, which can be read even when the rest of the file is damaged.
_APPLICATION_ID_BYTES = slice(68, 72)
_ENTRIES_PER_COMMIT = 200


class IndexFile:
    """An entry counts only while it has the `stamp` that the caller asks for."""

    def __init__(self, path: Path) -> None:
        self._unsaved: list[tuple[str, str, str, str]] = []
        try:
            self._connection = _connect(path)
        except sqlite3.Error as error:
            self._connection = _connect(":memory:")
            if not isinstance(error, sqlite3.OperationalError):
                _remove_if_ours(damaged=path)

    def close(self) -> None:
        self._save()
        self._connection.close()

    def listing(self, run: str, stamp: str) -> str | None:
        return self._value("SELECT listing FROM listings WHERE run = ? AND stamp = ?", run, stamp)

    def terms(self, run: str, stamp: str) -> str | None:
        return self._value("SELECT terms FROM terms JOIN listings USING (run) WHERE run = ? AND stamp = ?", run, stamp)

    def add(self, run: str, stamp: str, listing: str, terms: str) -> None:
        self._unsaved.append((run, stamp, listing, terms))
        if len(self._unsaved) == _ENTRIES_PER_COMMIT:
            self._save()

    def _save(self) -> None:
        entries, self._unsaved = self._unsaved, []
        with contextlib.suppress(sqlite3.Error), self._connection:
            for run, stamp, listing, terms in entries:
                self._connection.execute("REPLACE INTO terms VALUES (?, ?)", [run, terms])
                self._connection.execute("REPLACE INTO listings VALUES (?, ?, ?)", [run, stamp, listing])

    def _value(self, query: str, *values: str) -> str | None:
        with contextlib.suppress(sqlite3.Error):
            for (value,) in self._connection.execute(query, values).fetchall():
                return str(value)
        return None


def _connect(path: Path | str) -> sqlite3.Connection:
    """Opens or creates the index, and refuses another program's database without changing it."""
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(contextlib.closing(sqlite3.connect(path, timeout=10)))
        ours = int.from_bytes(_APPLICATION_ID)
        if connection.execute("PRAGMA application_id").fetchone() != (ours,):
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if tables not in (set(), {"listings", "terms"}):
                raise sqlite3.OperationalError("the database is not fleet's index")
            connection.execute(f"PRAGMA application_id = {ours}")
        connection.executescript(_SCHEMA)
        on_failure.pop_all()
    return connection


def _remove_if_ours(damaged: Path) -> None:
    with contextlib.suppress(OSError), damaged.open("rb") as file:
        if file.read(_APPLICATION_ID_BYTES.stop)[_APPLICATION_ID_BYTES] == _APPLICATION_ID:
            damaged.unlink()
