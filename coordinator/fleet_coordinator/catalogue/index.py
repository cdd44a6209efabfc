"""Finds runs without loading their evidence, through an index that is filled again when the analysis changes."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import cache
from pathlib import Path

from fleet_coordinator.catalogue.listings import Listing, listing_of, terms_of
from fleet_coordinator.catalogue.loading import AnalysedRun, load_analysed
from fleet_coordinator.catalogue.queries import Query
from fleet_coordinator.store.sqlite.index import IndexFile
from fleet_coordinator.store.store import Store

_SLOW_AFTER_RUNS = 300


def find_runs(
    store: Store, query: Query, limit: int | None = None, on_slow_indexing: Callable[[], None] = lambda: None
) -> list[Listing]:
    """Returns the runs that fit a query, newest first. Runs that the index lacks are loaded and added to it."""

    def matches(index: IndexFile) -> Iterator[Listing]:
        loaded = itertools.count(1)
        for run, name, status, ended in store.headings(*query.span):
            if not query.fits_heading(name, status):
                continue
            stamp = _stamp(store, run, status, ended)
            listing, terms = index.listing(run, stamp), index.terms(run, stamp) if query.needs_terms else "{}"
            if not (listing and terms):
                if next(loaded) == _SLOW_AFTER_RUNS:
                    on_slow_indexing()
                analysed = load_analysed(store, run, with_explanation=False, with_traces=False)
                listing, terms = _add(index, analysed, stamp)
            if not query.needs_terms or query.fits_terms(json.loads(terms)):
                yield Listing(*json.loads(listing))

    with contextlib.closing(IndexFile(store.home.index)) as index:
        return list(itertools.islice(matches(index), limit))


def index_run(store: Store, analysed: AnalysedRun) -> None:
    evidence = analysed.evidence
    with contextlib.closing(IndexFile(store.home.index)) as index:
        _add(index, analysed, _stamp(store, evidence.run.id, evidence.status, evidence.ended))


def _add(index: IndexFile, analysed: AnalysedRun, stamp: str) -> tuple[str, str]:
    """Returns a run's listing and search terms as JSON, and saves them unless the run is still running."""
    evidence = analysed.evidence
    listing, terms = json.dumps(astuple(listing_of(analysed))), json.dumps(terms_of(analysed))
    if evidence.status != "running":
        index.add(evidence.run.id, stamp, listing, terms)
    return listing, terms


def _stamp(store: Store, run: str, status: str, ended: float | None) -> str:
    """Returns a text that changes when a run is resumed, or when fleet would judge the run differently."""
    # A run whose coordinator died has no end, so only its number of events tells two of its states apart.
    return f"{_hash_of_analysis()} {status} {ended or store.state(run)}"


@cache
def _hash_of_analysis() -> str:
    coordinator = Path(__file__).parents[1]
    folders = "evidence", "analysis/statistics", "analysis/suites", "analysis/experiments"
    files = [Path(__file__).with_name("listings.py")]
    files += sorted(file for folder in folders for file in (coordinator / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
