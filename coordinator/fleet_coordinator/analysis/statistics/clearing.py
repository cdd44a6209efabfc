"""Bounds a ratio after only a few rounds. That is enough to clear a suite's benchmark, and never proves a gap."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from fleet_coordinator.analysis.statistics.intervals import Interval, median_interval

FEWEST_ROUNDS = 3
# So few benchmarks of a suite are each measured and profiled as a workload would be.
FEW_BENCHMARKS = 3
# A few rounds say little about their own spread. So the spread that their cycles predict counts as this many more,
# with this share of the margin added for what differs from process to process.
_PRIOR_ROUNDS, _BETWEEN_PROCESSES = 4, 1 / 3
# The 95% quantiles of Student's t for 6, 7, 8… degrees of freedom. The last serves for any more.
_T = 1.95, 1.9, 1.86, 1.84, 1.82, 1.8, 1.79, 1.78, 1.77, 1.76
_RANKS_ERROR = 0.05


def rough_bounds(logs: Sequence[float], limit: float, errors: Sequence[float] = (0,)) -> Interval | None:
    """Each bound holds with 95%. `limit` is the margin's logarithm, and `errors` are those of the single rounds.

    Bounds from ranks need six rounds, but are not stretched by an outlier.
    """
    if (count := len(logs)) < FEWEST_ROUNDS:
        return None
    predicted = fmean(error**2 for error in errors) + (_BETWEEN_PROCESSES * limit) ** 2
    spread = math.sqrt((_PRIOR_ROUNDS * predicted + (count - 1) * variance(logs)) / (_PRIOR_ROUNDS + count - 1))
    half = _T[min(count - FEWEST_ROUNDS, len(_T) - 1)] * spread / math.sqrt(count)
    choices = (fmean(logs) - half, fmean(logs) + half), median_interval(logs, _RANKS_ERROR)
    return min(filter(None, choices), key=lambda ends: ends[1] - ends[0])
