"""Compares the cells of two runs. Their trials are unpaired, so any drift of the machines enters every ratio."""

import copy
import re
import shlex
from collections.abc import Callable, Hashable
from dataclasses import replace

from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison, twin_key, unpaired
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.placeholders import comparable_copies
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.suites import benchmark_cell
from fleet_coordinator.wording.names import cell_path, listed, matrix_name, point_name
from fleet_proto.schema.records_pb2 import Cell

_Match = tuple[CellEvidence, CellEvidence]

# This many gaps between benchmarks that were only swept are given what differs between their suites.
_MOST_DESCRIBED = 100


def _choose_cells(result: Result, name: str) -> list[CellEvidence]:
    """Returns the cells that fit a name such as `xeon/nightly/threads=2`, of which any part may be left out."""

    def fits(cell: Cell) -> bool:
        words = {
            cell.host,
            result.evidence.shown_name(cell.host),
            cell.variant,
            matrix_name(cell),
            *matrix_name(cell).split(),
        }
        # A benchmark's name may hold slashes and commas, and so comes last.
        rest = name.removesuffix(cell.benchmark) if f"/{name}".endswith(f"/{cell.benchmark}") else name
        return rest in words | {cell_path(cell)} or set(filter(None, re.split(r"[/,]", rest))) <= words

    run, cells = result.evidence.run.id, [cell for cell in result.cells if fits(cell.cell)]
    if name and not cells:
        raise InputError(f"run {run} has no cell `{name}`", f"its cells are {_paths(result.cells)}")
    if not any(cell.trials for cell in cells):
        which = f"the cell `{name}` of run" if name else "run"
        raise InputError(f"{which} {run} has no timed trial", f"`fleet show {run}` says why")
    return cells


def _paths(cells: list[CellEvidence]) -> str:
    return listed([cell_path(cell.cell) for cell in cells], 4 if cells and cells[0].cell.benchmark else 12)


def _matched(ours: list[CellEvidence], theirs: list[CellEvidence], is_pool: bool) -> list[_Match]:
    """Pairs the cells by host, variant and matrix point, or else by fewer of those, if they still tell cells apart."""
    # In a pool, it is chance which host a benchmark gets.
    keys: list[Callable[[Cell], Hashable]] = [twin_key, point_name] if is_pool else []
    keys += [
        lambda cell: (cell.host, twin_key(cell)),
        twin_key,
        lambda cell: (cell.host, point_name(cell)),
        point_name,
        lambda cell: None,
    ]
    for key in keys:
        first, second = ({key(cell.cell): cell for cell in side} for side in (ours, theirs))
        if (len(first), len(second)) == (len(ours), len(theirs)) and first.keys() & second.keys():
            return [(first[name], second[name]) for name in first if name in second]
    return []


def _reached(result: Result, cells: list[CellEvidence]) -> list[CellEvidence]:
    """Leaves out the cells whose host failed before their first trial."""
    return [cell for cell in cells if cell.trials or not result.evidence.hosts[cell.cell.host].problem]


def _in_full(known: CellEvidence) -> CellEvidence:
    """Gives a benchmark that was only swept the settings, packages and libraries of its suite."""
    if not (whole := known.suite_cell):
        return known
    return replace(known, cell=benchmark_cell(whole.cell, known.cell.benchmark), process=whole.process, suite_cell=None)


def _described(matched: list[_Match], margin: float) -> list[_Match]:
    """Fills in both cells where one is in full or they show a gap, and once for each pair of suites."""
    seen: set[tuple[str, str]] = set()
    pairs, left = [], _MOST_DESCRIBED
    for one, other in matched:
        is_wanted = True
        if one.suite_cell and other.suite_cell:
            suites = one.suite_cell.cell.id, other.suite_cell.cell.id
            has_gap = left > 0 and any(found.shows_gap for found in _compared((one, other), margin, len(matched)))
            is_wanted, left = has_gap or suites not in seen, left - has_gap
            seen.add(suites)
        pairs.append((_in_full(one), _in_full(other)) if is_wanted else (one, other))
    return pairs


def _compared(pair: _Match, margin: float, family: int) -> list[Comparison]:
    return unpaired("run", *pair, margin, family)


def _labelled(matched: list[_Match], runs: tuple[RunEvidence, RunEvidence]) -> list[_Match]:
    """Returns copies of the cells that carry their run's id, and whose variables can be compared across the runs."""
    processes = iter(comparable_copies([known.process for pair in matched for known in pair]))

    def of_run(known: CellEvidence, evidence: RunEvidence) -> CellEvidence:
        cell = copy.deepcopy(known.cell)
        cell.run, cell.id, cell.host = evidence.run.id, f"{evidence.run.id} {cell.id}", evidence.shown_name(cell.host)
        return replace(known, cell=cell, process=next(processes))

    return [(of_run(one, runs[0]), of_run(other, runs[1])) for one, other in matched]


def compare_runs(first: Result, second: Result, first_name: str = "", second_name: str = "") -> Result:
    runs = first.evidence.run.id, second.evidence.run.id
    ours, theirs = _choose_cells(first, first_name), _choose_cells(second, second_name)
    is_pool = first.evidence.run.is_pool or second.evidence.run.is_pool
    matched = _matched(_reached(first, ours), _reached(second, theirs), is_pool)
    if not matched:
        ours, theirs = ([cell for cell in side if cell.trials] for side in (ours, theirs))
        example = shlex.join(f"{run}:{cell_path(side[0].cell)}" for run, side in zip(runs, (ours, theirs), strict=True))
        raise InputError(
            f"no cells match: run {runs[0]} has {_paths(ours)}, and run {runs[1]} has {_paths(theirs)}",
            f"name one of each, as in `fleet compare {example}`",
        )
    # Cells without trials are dropped only now. Otherwise a failed cell's twin would be matched with another variant.
    matched = [pair for pair in matched if all(cell.trials for cell in pair)]
    if not matched:
        raise InputError(
            f"no cell has timed trials in both run {runs[0]} and run {runs[1]}",
            "`fleet show RUN` says why; to compare two other cells, name them as RUN:CELL",
        )
    if any(one.cell.id == other.cell.id for one, other in matched) and runs[0] == runs[1]:
        raise InputError(f"both sides are the same cells of run {runs[0]}", "give two runs, or two cells as RUN:CELL")
    margin = max(plan.plan.measure.unpaired_margin for result in (first, second) for plan in result.evidence.plans)
    pairs = _labelled(_described(matched, margin), (first.evidence, second.evidence))
    used = {id(cell) for pair in matched for cell in pair}
    chosen = [(runs[0], known) for known in ours] + [(runs[1], known) for known in theirs]
    alone = [f"{run}:{cell_path(known.cell)}" for run, known in chosen if known.trials and id(known) not in used]
    before, after = (replace(each.evidence, hosts=each.evidence.with_shown_names()) for each in (first, second))
    evidence = replace(after, plans=[], other_runs={runs[0]: before}, unmatched=alone)
    comparisons = [found for pair in pairs for found in _compared(pair, margin, len(pairs))]
    return Result(evidence, [cell for side in zip(*pairs, strict=True) for cell in side], comparisons)
