"""One cell's history: a point for each run, and the steps among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.history.origins import Origin
from fleet_coordinator.analysis.history.readings import ReadingLog
from fleet_coordinator.analysis.history.steps import find_shifts
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.series import SeriesName

# A shift beyond this is from or to a figure of zero.
_BOUNDLESS = math.log(1e30)


@dataclass(frozen=True, slots=True)
class Point:
    origin: Origin
    # The median of the trials' medians. None if the cell has no trials.
    value: float | None = None
    trials: int = 0
    # The judgement and the changes are against the latest earlier point that has trials.
    judgement: Judgement | None = None
    changes: Sequence[Difference] = ()
    # The figure over the baseline's, as taken within each round.
    ratio: float | None = None

    @property
    def run(self) -> str:
        return self.origin.run.id


@dataclass(frozen=True)
class Step:
    before: Point
    after: Point
    # The logarithm of the new level's cost over the old one's.
    shift: float
    # The step was found in the cell's ratio to its baseline.
    is_paired: bool

    @property
    def judgement(self) -> Judgement:
        """The verdict, with the ratio of the two levels' costs."""
        ratio = math.exp(self.shift) if abs(self.shift) < _BOUNDLESS else None
        return Judgement("slower" if self.shift > 0 else "faster", ratio)


@dataclass
class CellHistory:
    # Only the fields that name the cell. In a pool, its host is that of the latest run.
    cell: Cell
    series: SeriesName
    unit: str
    is_pooled: bool
    is_rate: bool = False
    # The latest run's margin. A smaller shift is no step.
    margin: float = 0
    # The name of the cell that the points' ratios are against.
    baseline: str = ""
    points: list[Point] = field(default_factory=list)
    # One entry for each point that has trials.
    readings: ReadingLog = field(default_factory=ReadingLog)

    @cached_property
    def steps(self) -> list[Step]:
        measured = [point for point in self.points if point.value is not None]
        return [
            Step(measured[shift.place - 1], measured[shift.place], shift.size, shift.is_paired)
            for shift in find_shifts(list(self.readings), self.margin)
        ]


def by_importance(histories: Sequence[CellHistory]) -> list[CellHistory]:
    """Orders histories by their worst step: regressions, then improvements, then the flat ones as they were."""

    def rank(history: CellHistory) -> tuple[bool, float]:
        shifts = [step.shift for step in history.steps] or [0]
        return (False, -max(shifts)) if max(shifts) > 0 else (True, min(shifts))

    return sorted(histories, key=rank)
