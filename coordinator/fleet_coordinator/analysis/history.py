"""Each cell of the runs of one name over time, with what changed from one run to the next."""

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

_KINDS = ("package", "library", "cpu", "host", "gpu", "setting", "variable")


@dataclass(frozen=True)
class Point:
    run: str
    started: float
    # Each trial's median; empty if the cell failed.
    trials: list[float]
    # Both against the last point that has trials.
    judgement: Judgement | None
    changes: list[Difference]

    @property
    def value(self) -> float | None:
        return median(self.trials) if self.trials else None


@dataclass(frozen=True)
class Line:
    cell: Cell
    series: SeriesName
    unit: str
    points: list[Point]


def _changes(before: Side, after: Side) -> Iterator[Difference]:
    yield from (each for each in find_differences(before, after) if each.kind in _KINDS)
    if before.facts.hostname != after.facts.hostname:
        yield Difference("host", "machine", before.facts.hostname, after.facts.hostname)
    ours, theirs = (
        {file.path: file.sha256[:8] for file in side.evidence.cell.recipe.files} for side in (before, after)
    )
    yield from (
        Difference("file", path, ours.get(path), theirs.get(path))
        for path in ours | theirs
        if ours.get(path) != theirs.get(path)
    )


def history_of(runs: Iterable[RunEvidence]) -> list[Line]:
    """The runs come oldest first."""
    lines: dict[tuple[str, SeriesName, str], Line] = {}
    latest: dict[tuple[str, SeriesName, str], Side] = {}
    for evidence in runs:
        for plan in evidence.plans:
            for known in plan.cells.values():
                path, series, side = cell_path(known.cell), known.main_series, side_of(evidence, known)
                key = next(
                    (key for key in lines if key[0] == path and not known.trials), (path, series, known.unit(series))
                )
                line, before = lines.setdefault(key, Line(known.cell, *key[1:], [])), latest.get(key)
                trials = [median(found) for found in known.samples_by_round(series).values()]
                judgement, changes = None, []
                if before and trials:
                    judgement = unpaired("run", before.evidence, known, plan.plan.measure.unpaired_margin)[0].judgement
                    changes = sorted(_changes(before, side), key=lambda each: [*_KINDS, "file"].index(each.kind))
                latest |= {key: side} if trials else {}
                line.points.append(Point(evidence.run.id, evidence.started, trials, judgement, changes))
    return list(lines.values())
