"""A connection to the store, which batches writes and turns every SQLite error into a StoreError."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import DiskFull, InputError
from fleet_proto.errors import FleetError

CANNOT_WRITE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_BUSY_TIMEOUT_SECONDS = 60
_MIN_FREE_BYTES = 1 << 20


class StoreError(Exception):
    """The store could not be read or written.

    It must stop the whole command, so it is not a FleetError, which callers catch as the failure of one cell or host.
    """

    def __init__(self, cause: sqlite3.Error, path: Path) -> None:
        super().__init__(f"cannot use the store {path}: {cause}")
        # The low byte is SQLite's primary result code. Errors of Python's own module have no code.
        self.code = int(getattr(cause, "sqlite_errorcode", 0)) & 0xFF
        self._is_damaged = not isinstance(cause, sqlite3.OperationalError)
        self._path = path

    def to_user_error(self) -> FleetError:
        path = self._path
        if self.code == sqlite3.SQLITE_FULL or (self.code in CANNOT_WRITE and _is_disk_full(path.parent)):
            return DiskFull(f"no space is left for the store {path}: its disk is full", "free some, as with `fleet gc`")
        if self.code == sqlite3.SQLITE_BUSY:
            hint = "resume or end the command that is using it"
        elif self._is_damaged:
            hint = "move it aside to start a new one"
        else:
            hint = "check that its folder can be written, and has space and quota left"
        return InputError(str(self), f"{hint}, or set FLEET_HOME to another folder")


class Database:
    def __init__(self, uri: str, path: Path) -> None:
        self.path = path
        self._pending: list[tuple[str, Sequence[object]]] = []
        with self._translating_errors():
            self._connection = sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=True)

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str, *values: object) -> list[Any]:
        """Returns all rows at once, because nobody can write to the store while a query is open."""
        return list(self.stream(statement, *values))

    def stream(self, statement: str, *values: object) -> Iterator[Any]:
        """Yields rows that may not fit in memory together. Writers are blocked until the last row."""
        with self._translating_errors():
            yield from self._connection.execute(statement, values)

    def value(self, statement: str, *values: object) -> Any:
        """Returns the first column of the first row, or None if there are no rows."""
        return next((row[0] for row in self.execute(statement, *values)), None)

    @contextlib.contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        self.flush()
        self.execute(f"BEGIN {mode}")
        with self._translating_errors(), self._connection:
            yield

    def write_later(self, statement: str, *values: object) -> None:
        """Queues a write for the next `flush` or `transaction`. A commit waits for the disk, so writes share one."""
        self._pending.append((statement, values))

    def flush(self) -> None:
        """Commits the queued writes. On failure all stay queued, so none is ever stored without the earlier ones."""
        if self._pending:
            self.execute("BEGIN IMMEDIATE")
            with self._translating_errors(), self._connection:
                for statement, values in self._pending:
                    self._connection.execute(statement, values)
            self._pending.clear()

    def drop_pending(self) -> None:
        self._pending.clear()

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(error, self.path) from error


def _is_disk_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    is_full = disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES or (disk.f_files > 0 and not disk.f_favail)
    return is_full and not disk.f_flag & os.ST_RDONLY
