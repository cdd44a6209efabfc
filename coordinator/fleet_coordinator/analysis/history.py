"""Follows each cell through the runs of one name, and finds what changed from one run to the next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from fleet_coordinator.analysis.diagnosis.differences import Difference, find_differences
from fleet_coordinator.analysis.facts.side import Side, side_of
from fleet_coordinator.analysis.statistics.comparisons import unpaired
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import cell_path
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.series import SeriesName

# The kinds of difference that count as changes, in the order in which they are listed.
_KINDS = ("package", "library", "cpu", "host", "gpu", "setting", "variable")


@dataclass(frozen=True)
class Point:
    run: str
    started: float
    # The median of each trial. The list is empty if the cell failed.
    trials: list[float]
    # The judgement and the changes are against the latest earlier point that has trials.
    judgement: Judgement | None
    changes: list[Difference]

    @property
    def value(self) -> float | None:
        return median(self.trials) if self.trials else None


@dataclass(frozen=True)
class CellHistory:
    cell: Cell
    series: SeriesName
    unit: str
    points: list[Point]


def _changes(before: Side, after: Side) -> Iterator[Difference]:
    yield from (each for each in find_differences(before, after) if each.kind in _KINDS)
    if before.facts.hostname != after.facts.hostname:
        yield Difference("host", "machine", before.facts.hostname, after.facts.hostname)
    recipes = before.evidence.cell.recipe, after.evidence.cell.recipe
    ours, theirs = ({file.path: file.sha256[:8] for file in recipe.files} for recipe in recipes)
    for path in ours | theirs:
        if ours.get(path) != theirs.get(path):
            yield Difference("file", path, ours.get(path), theirs.get(path))


def history_of(runs: Iterable[RunEvidence]) -> list[CellHistory]:
    """Returns a history for each cell, series and unit. `runs` must come oldest first."""
    histories: dict[tuple[str, SeriesName, str], CellHistory] = {}
    latest: dict[tuple[str, SeriesName, str], Side] = {}
    for evidence, plan in ((run, plan) for run in runs for plan in run.plans):
        for known in plan.cells.values():
            path, series, side = cell_path(known.cell), known.main_series, side_of(evidence, known)
            key = path, series, known.unit(series)
            if not known.trials:
                # A failed cell has no series of its own, so it joins the first history under its name.
                key = next((other for other in histories if other[0] == path), key)
            trials = [median(found) for found in known.samples_by_round(series).values()]
            judgement, changes = None, []
            if trials and (before := latest.get(key)):
                judgement = unpaired("run", before.evidence, known, plan.plan.measure.unpaired_margin)[0].judgement
                changes = sorted(_changes(before, side), key=lambda each: [*_KINDS, "file"].index(each.kind))
            if trials:
                latest[key] = side
            history = histories.setdefault(key, CellHistory(known.cell, *key[1:], []))
            history.points.append(Point(evidence.run.id, evidence.started, trials, judgement, changes))
    return list(histories.values())
