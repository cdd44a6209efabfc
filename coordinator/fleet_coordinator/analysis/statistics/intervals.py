"""A confidence interval for a median, from the exact sign test. It assumes only that rounds are independent."""

import functools
import math
from collections.abc import Sequence

Interval = tuple[float, float]


@functools.cache
def _rank(count: int, error: float) -> int:
    """Returns the largest k whose k-th smallest and k-th largest values miss the median with at most this chance."""
    numerator, denominator = error.as_integer_ratio()
    ways, tail = 1, 0
    for k in range(count // 2):
        tail += ways
        if 2 * tail * denominator > numerator << count:
            return k
        ways = ways * (count - k) // (k + 1)
    return count // 2


def median_interval(values: Sequence[float], error: float) -> Interval | None:
    """Returns an interval that misses the true median with at most the chance `error`, or None for too few values."""
    k = _rank(len(values), error)
    ordered = sorted(values)
    return (ordered[k - 1], ordered[-k]) if k else None


def fewest_values(error: float) -> int:
    return math.ceil(math.log2(2 / error))
