"""What the index keeps of a run: its line in `fleet runs`, and the terms that it can be found by."""

import math
import re
from dataclasses import astuple, dataclass, field, replace
from typing import Any

from fleet_coordinator.analysis.experiments.bisection import subject_name
from fleet_coordinator.analysis.facts.libraries import file_name, library_name
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison, twin_key
from fleet_coordinator.catalogue.loading import AnalysedRun
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import listed, series_name
from fleet_proto.series import MAIN_PHASE, SETUP, SeriesName
from fleet_proto.values import from_table

_WORST_FIRST = ("slower", "faster", "inconclusive", "same")
_MEMORY_WORDS = {"slower": "larger", "faster": "smaller"}


@dataclass(frozen=True)
class Listing:
    run: str
    name: str
    status: str
    started: float
    ended: float | None
    hosts: list[str]
    explains: str
    repeats: str
    is_imported: bool
    # The verdicts of the primary comparisons.
    verdicts: list[str]
    # For an explanation or a bisection: what it found.
    answer: str = ""
    # For a run with comparisons: the fields of the worst Judgement, and how many comparisons were judged.
    worst: list[Any] = field(default_factory=list)
    judged: int = 0
    is_of_memory: bool = False
    # The worst large gap of each series beside the main one, the worst first: the series, verdict, ratio and title.
    large_gaps: list[list[Any]] = field(default_factory=list)
    # For a run of a single cell: its main series, figure and unit.
    figure: list[Any] = field(default_factory=list)
    # For an imported run: the name of the machine that it calls `local`.
    machine: str = ""
    # For a suite: the number of its benchmarks, and how many of them are "slower", "faster" and "failed".
    benchmarks: int | None = None
    counts: dict[str, int] = field(default_factory=dict)


def verdict_word(comparison: Comparison) -> str:
    """Returns the comparison's verdict, which for memory is "larger" or "smaller"."""
    verdict = comparison.judgement.verdict
    return _MEMORY_WORDS.get(verdict, verdict) if comparison.series.is_memory else verdict


def series_title(cell: CellEvidence, series: SeriesName) -> str:
    """Names one of a cell's series inside a sentence. A program's parts have names of their own."""
    of_program = {SETUP: "start-up", MAIN_PHASE: "the time after start-up"} if cell.kind.has_startup else {}
    return of_program.get(series) or series_name(series)


def _large_gaps(result: Result) -> list[list[Any]]:
    def rank(found: Comparison) -> tuple[bool, float]:
        return found.judgement.verdict != "slower", -abs(math.log(found.judgement.ratio or 1))

    worst: dict[str, list[Any]] = {}
    for found in sorted((each for each in result.comparisons if each.is_large), key=rank):
        name, judgement = str(found.series), found.judgement
        worst.setdefault(name, [name, judgement.verdict, judgement.ratio, series_title(found.baseline, found.series)])
    return list(worst.values())


def listing_of(analysed: AnalysedRun) -> Listing:
    listing, result = replace(_outcome(analysed), machine=analysed.evidence.machine), analysed.result
    if not result.suite or listing.answer:
        return listing
    main = [found for found in result.comparisons if result.is_main(found)]
    names = {word: {each.benchmark for each in main if each.judgement.verdict == word} for word in ("slower", "faster")}
    names["failed"] = {known.cell.benchmark for known in result.cells if known.problem} - {""}
    return replace(listing, benchmarks=len(result.suite.names), counts={word: len(names[word]) for word in names})


def _outcome(analysed: AnalysedRun) -> Listing:
    evidence, result, run = analysed.evidence, analysed.result, analysed.evidence.run
    heading = run.id, run.name, evidence.status, evidence.started, evidence.ended, list(evidence.hosts)
    common = *heading, run.explains, run.repeats, run.is_imported, [str(c.judgement.verdict) for c in result.primary]
    if run.explains and analysed.explanation:
        causes = [cause.change.name for answer in analysed.explanation.answers for cause in answer.causes]
        causes += [cause.name for search in analysed.explanation.member_searches for cause in search.causes]
        found = listed(list(dict.fromkeys(causes)), 3) or "no cause"
        return Listing(*common, answer=f"explains {run.explains}: {found}")
    if bisection := analysed.bisection:
        leg = bisection.culprits[0].leg if bisection.culprits else bisection.first
        found = " to ".join(leg.neighbours) if bisection.status == "found" else bisection.status
        return Listing(*common, answer=f"bisects {subject_name(leg.record)}: {found}")
    judged = [c for c in result.primary or result.comparisons if c.rounds or c.judgement.provisional]
    if judged:
        worst = min(judged, key=lambda c: (_WORST_FIRST.index(c.judgement.verdict), -(c.judgement.ratio or 1)))
        return Listing(
            *common,
            worst=list(astuple(worst.judgement)),
            judged=len(judged),
            is_of_memory=worst.is_of_size,
            large_gaps=_large_gaps(result),
        )
    if len(result.cells) != 1 or not result.cells[0].trials:
        return Listing(*common)
    cell = result.cells[0]
    return Listing(*common, figure=[str(cell.main_series), cell.typical(cell.main_series), cell.unit(cell.main_series)])


def terms_of(analysed: AnalysedRun) -> dict[str, Any]:
    result = analysed.result
    compared = result.primary or [each for each in result.comparisons if each.kind == "host"]
    large = [each for each in result.comparisons if each.is_large]
    # Two cells are not the same if they have a large gap beside their time.
    apart = {each.cell_ids for each in large}
    compared = [each for each in compared if each.judgement.verdict != "same" or each.cell_ids not in apart]
    described = {(cell.cell.host, *twin_key(cell.cell)[:2]): cell.described for cell in reversed(result.cells)}
    cells = [*map(_cell_terms, described.values() if result.suite else result.cells)]
    # A host that was never reached may have no cells.
    cells += [{"host": host} for host in analysed.evidence.hosts if all(cell["host"] != host for cell in cells)]
    if machine := analysed.evidence.machine:
        cells += [cell | {"host": machine} for cell in cells if cell["host"] == "local"]
    return {"verdicts": sorted({*map(verdict_word, (*compared, *large))}), "cells": cells}


def _cell_terms(known: CellEvidence) -> dict[str, Any]:
    """Returns a cell's search terms. A library is found by its identity, and by its file's name."""
    libraries: set[tuple[str, str]] = set()
    for library in known.process.libraries if known.process else ():
        libraries |= {
            (each.implementation, each.version) for each in (library.identity, *library.embedded) if each.role
        }
        # Wheels ship one OpenMP runtime under the file name of another, and that name must not match.
        if library.identity.role != "openmp" or library.identity.implementation in file_name(library.path):
            libraries.add((re.sub(r"^lib(?=.)", "", library_name(library.path).lower()), library.identity.version))
    return {
        "host": known.cell.host,
        "arch": known.cell.arch,
        "model": from_table(known.cell.settings).get("model", ""),
        "packages": [[package.name, package.version] for package in known.cell.lock.packages],
        "libraries": sorted({(re.sub(r"^lib(?=.)", "", name), version) for name, version in libraries}),
    }
