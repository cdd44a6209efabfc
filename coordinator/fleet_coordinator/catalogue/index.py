"""Finds runs without analysed their evidence. The index is only a cache, and is made anew when the rules change."""

import contextlib
import hashlib
import itertools
import json
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from fleet_coordinator.catalogue.listings import Listing, listing_of, terms_of
from fleet_coordinator.catalogue.loading import load_analysed
from fleet_coordinator.catalogue.queries import Query
from fleet_coordinator.store.store import Store

_SCHEMA = """
PRAGMA journal_mode = DELETE;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS listings (run TEXT PRIMARY KEY, stamp TEXT, listing TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS terms (run TEXT PRIMARY KEY, terms TEXT);
"""
_APPLICATION_ID = b"flti"
# Where SQLite's header has that id, which can still be read when the rest is damaged.
_ID_BYTES = slice(68, 72)
_ENTRIES_A_COMMIT = 200
_WORTH_A_WORD = 300


def _rules() -> str:
    """Changes with the code that draws verdicts."""
    coordinator = Path(__file__).parents[1]
    folders = "evidence", "analysis/statistics", "analysis/experiments"
    files = [Path(__file__).with_name("listings.py")]
    files += sorted(file for folder in folders for file in (coordinator / folder).glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def _open(path: Path | str) -> sqlite3.Connection:
    """Without a write-ahead log, which is unsafe on a file server. Another program's database is left as it is."""
    with contextlib.ExitStack() as on_failure:
        database = on_failure.enter_context(contextlib.closing(sqlite3.connect(path, timeout=10)))
        ours = int.from_bytes(_APPLICATION_ID)
        if database.execute("PRAGMA application_id").fetchone() != (ours,):
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if tables not in (set(), {"listings", "terms"}):
                raise sqlite3.OperationalError("it is not fleet's")
            database.execute(f"PRAGMA application_id = {ours}")
        database.executescript(_SCHEMA)
        on_failure.pop_all()
    return database


def _remove_if_ours(damaged: Path) -> None:
    with contextlib.suppress(OSError), damaged.open("rb") as file:
        if file.read(_ID_BYTES.stop)[_ID_BYTES] == _APPLICATION_ID:
            damaged.unlink()


class Index:
    def __init__(self, store: Store, on_long_work: Callable[[], None] = lambda: None) -> None:
        self._store, self._on_long_work = store, on_long_work
        self._rules, self._read = _rules(), 0
        # Each a run, its stamp, its listing and its terms.
        self._unsaved: list[tuple[str, str, str, str]] = []
        try:
            self._database = _open(store.home.index)
        except sqlite3.Error as error:
            self._database = _open(":memory:")
            if not isinstance(error, sqlite3.OperationalError):
                _remove_if_ours(store.home.index)

    def close(self) -> None:
        self._save()
        self._database.close()

    def _save(self) -> None:
        entries, self._unsaved = self._unsaved, []
        with contextlib.suppress(sqlite3.Error), self._database:
            for run, stamp, listing, terms in entries:
                self._database.execute("REPLACE INTO terms VALUES (?, ?)", [run, terms])
                self._database.execute("REPLACE INTO listings VALUES (?, ?, ?)", [run, stamp, listing])

    def _one(self, query: str, *values: object) -> str | None:
        with contextlib.suppress(sqlite3.Error, TypeError):
            return str(self._database.execute(query, values).fetchone()[0])
        return None

    def _entry(self, run: str, status: str, ended: float | None, with_terms: bool) -> tuple[str, str | None]:
        """Its listing and its terms, as JSON."""
        stamp = f"{self._rules} {status} {ended}"
        listing = self._one("SELECT listing FROM listings WHERE run = ? AND stamp = ?", run, stamp)
        terms = self._one("SELECT terms FROM terms WHERE run = ?", run) if listing and with_terms else None
        if listing and (terms or not with_terms):
            return listing, terms
        self._read += 1
        if self._read == _WORTH_A_WORD:
            self._on_long_work()
        analysed = load_analysed(self._store, run, with_explanation=False)
        listing, terms = json.dumps(list(asdict(listing_of(analysed)).values())), json.dumps(terms_of(analysed))
        if analysed.evidence.status != "running":
            self._unsaved.append((run, stamp, listing, terms))
        if len(self._unsaved) == _ENTRIES_A_COMMIT:
            self._save()
        return listing, terms

    def find(self, query: Query) -> Iterator[Listing]:
        """The newest first."""
        for run, name, status, ended in self._store.headings(*query.span):
            if query.fits_heading(name, status):
                listing, terms = self._entry(run, status, ended, query.needs_terms)
                if not query.needs_terms or query.fits_terms(json.loads(terms or "")):
                    yield Listing(*json.loads(listing))


def find_runs(
    store: Store, query: Query, most: int | None = None, on_long_work: Callable[[], None] = lambda: None
) -> list[Listing]:
    with contextlib.closing(Index(store, on_long_work)) as index:
        return list(itertools.islice(index.find(query), most))
