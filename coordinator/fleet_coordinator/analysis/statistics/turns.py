"""The ratio that one round gives for two cells, and the method by which their rounds were measured."""

from statistics import median
from typing import Literal

from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.turns import alternated, logs_by_cycle
from fleet_proto.series import SeriesName

Method = Literal["alternating", "whole"]


def log_ratio_in_turns(
    baseline: CellEvidence, candidate: CellEvidence, number: int, series: SeriesName
) -> float | None:
    """Returns the median log ratio of the two cells' turns in each cycle of a round, or None if they share no cycle."""
    if not alternated(baseline.trials[number], candidate.trials[number]):
        return None
    before, after = baseline.read(number, logs_by_cycle, series), candidate.read(number, logs_by_cycle, series)
    ratios = [after[cycle] - before[cycle] for cycle in before.keys() & after.keys()]
    return median(ratios) if ratios else None


def method_of(baseline: CellEvidence, candidate: CellEvidence) -> Method:
    """Returns the method of most of the rounds that two cells of one plan share."""
    shared = baseline.shared_rounds(candidate)
    in_turns = sum(alternated(baseline.trials[number], candidate.trials[number]) for number in shared)
    return "alternating" if 2 * in_turns > len(shared) else "whole"
