"""Tells which of many figures lie outside the scatter of the rest, by a form of Rosner's test for several outliers."""

import math
from collections.abc import Sequence
from statistics import fmean, median

# The test is repeated for each number of outliers, which about doubles its false alarms among few figures.
_REPEATS = 3


def standing_out(figures: Sequence[float], error: float) -> set[int]:
    """Returns the places of the figures that stand out, which are always fewer than half.

    If all come from one normal distribution, the chance that any stands out is at most `error`.
    """
    middle = median(figures)
    order = sorted(range(len(figures)), key=lambda place: abs(figures[place] - middle))
    # The test starts from the inner half, so that outliers cannot hide one another by widening the scatter.
    for count in range(max(3, len(figures) // 2 + 1), len(figures)):
        inner = [figures[place] for place in order[:count]]
        if _chance_of(figures[order[count]], inner) * (count + 1) * _REPEATS <= error:
            return set(order[count:])
    return set()


def _chance_of(figure: float, others: Sequence[float]) -> float:
    """Returns the chance that one more figure like the others lies at least this far from their mean."""
    count, mean = len(others), fmean(others)
    deviation = math.sqrt(sum((each - mean) ** 2 for each in others) / (count - 1) * (1 + 1 / count))
    # Equal figures, such as rounded ones, have no scatter, and must not turn a rounding error into an outlier.
    return student_tails(abs(figure - mean) / max(deviation, 1e-9), count - 1)


def student_tails(distance: float, freedom: int) -> float:
    """Returns the chance that Student's t lies beyond ±`distance`, by its finite series for whole degrees."""
    angle, is_odd = math.atan(distance / math.sqrt(freedom)), freedom % 2
    total, term = 0.0, math.cos(angle) if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    within = math.sin(angle) * total
    return max(0.0, 1 - (2 / math.pi * (angle + within) if is_odd else within))
