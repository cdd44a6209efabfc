"""Compares the cells of two runs. Their trials are unpaired, so any drift of the machines enters every ratio."""

import copy
import re
from collections.abc import Callable, Hashable
from dataclasses import replace

from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import twin_key, unpaired
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.placeholders import comparable_copies
from fleet_coordinator.wording.names import cell_path, listed, matrix_name, point_name
from fleet_proto.schema.records_pb2 import Cell

_Match = tuple[CellEvidence, CellEvidence]


def _choose_cells(result: Result, name: str) -> list[CellEvidence]:
    """Returns the cells that fit a name such as `xeon/nightly/threads=2`, of which any part may be left out."""

    def fits(cell: Cell) -> bool:
        words = {cell.host, cell.variant, matrix_name(cell), *matrix_name(cell).split()}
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
    return listed([cell_path(cell.cell) for cell in cells], 12)


def _matched(ours: list[CellEvidence], theirs: list[CellEvidence]) -> list[_Match]:
    """Pairs the cells by host, variant and matrix point, or else by fewer of those, if they still tell cells apart."""
    keys: list[Callable[[Cell], Hashable]] = [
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


def _labelled(matched: list[_Match], runs: tuple[str, str]) -> list[_Match]:
    """Returns copies of the cells that carry their run's id, and whose variables can be compared across the runs."""
    processes = iter(comparable_copies([known.process for pair in matched for known in pair]))

    def of_run(known: CellEvidence, run: str) -> CellEvidence:
        cell = copy.deepcopy(known.cell)
        cell.run, cell.id = run, f"{run} {cell.id}"
        return replace(known, cell=cell, process=next(processes))

    return [(of_run(one, runs[0]), of_run(other, runs[1])) for one, other in matched]


def compare_runs(first: Result, second: Result, first_name: str = "", second_name: str = "") -> Result:
    runs = first.evidence.run.id, second.evidence.run.id
    ours, theirs = _choose_cells(first, first_name), _choose_cells(second, second_name)
    matched = _matched(_reached(first, ours), _reached(second, theirs))
    if not matched:
        ours, theirs = ([cell for cell in side if cell.trials] for side in (ours, theirs))
        raise InputError(
            f"no cells match: run {runs[0]} has {_paths(ours)}, and run {runs[1]} has {_paths(theirs)}",
            f"name one of each, as in `fleet compare {runs[0]}:{cell_path(ours[0].cell)} "
            f"{runs[1]}:{cell_path(theirs[0].cell)}`",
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
    pairs = _labelled(matched, runs)
    used = {id(cell) for pair in matched for cell in pair}
    chosen = [(runs[0], known) for known in ours] + [(runs[1], known) for known in theirs]
    alone = [f"{run}:{cell_path(known.cell)}" for run, known in chosen if known.trials and id(known) not in used]
    evidence = replace(second.evidence, plans=[], other_runs={runs[0]: first.evidence}, unmatched=alone)
    comparisons = [found for pair in pairs for found in unpaired("run", *pair, margin, len(pairs))]
    return Result(evidence, [cell for side in zip(*pairs, strict=True) for cell in side], comparisons)
