"""Exact confidence intervals from ranks. They assume only that rounds are independent."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

Interval = tuple[float, float]

# The most rounds that a comparison gets, unless the spec fixes their number. Stored plans that are not sequential
# ended at the second figure.
MOST_ROUNDS, _LAST_LOOK = 256, 128
# The first interval may use up this share of the error. Most comparisons end with it, so it should come early.
_FIRST_SHARE = 0.8


@dataclass(frozen=True)
class Confidence:
    # The chance that an interval misses the true median. If `is_sequential`, the chance that this happens after any
    # of the rounds, so that a comparison may stop as soon as its interval allows.
    error: float
    is_sequential: bool = False

    @property
    def fewest_rounds(self) -> int:
        return math.ceil(math.log2(2 / (self.error * (_FIRST_SHARE if self.is_sequential else 1))))

    @property
    def most_rounds(self) -> int:
        return MOST_ROUNDS if self.is_sequential else _LAST_LOOK

    def interval(self, values: Sequence[float]) -> Interval | None:
        """Returns an interval for the median of the rounds' values, or None if they are too few."""
        if not self.is_sequential or len(values) > MOST_ROUNDS:
            return median_interval(values, self.error)
        return _between_ranks(values, _sequential_ranks(self)[len(values)])


@functools.cache
def _sequential_ranks(confidence: Confidence) -> list[int]:
    """Returns a rank for each number of rounds, such that the values at those ranks rarely ever miss the median.

    The k-th smallest value misses when fewer than k values lie below the median. So this follows the count of such
    values, which is that of heads in fair coin tosses, and takes the largest rank that the error so far can pay for.
    The error is released with the logarithm of the rounds.
    """
    first, whole = confidence.fewest_rounds, confidence.error / 2
    ranks, spent = [0], 0.0
    # The chance of each count of heads, among the tosses that have not caused a miss yet.
    chances = [1.0]
    for count in range(1, MOST_ROUNDS + 1):
        chances = [(fewer + same) / 2 for fewer, same in pairwise([0, *chances, 0])]
        rank, released = ranks[-1], math.log(max(1, count / first)) / math.log(MOST_ROUNDS / first)
        allowed = 2**-first + (whole - 2**-first) * math.sqrt(released) if count >= first else 0
        while spent + chances[rank] <= allowed:
            spent, chances[rank], rank = spent + chances[rank], 0, rank + 1
        ranks.append(rank)
    return ranks


@functools.lru_cache(maxsize=1024)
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
    return _between_ranks(values, _rank(len(values), error))


def _between_ranks(values: Sequence[float], rank: int) -> Interval | None:
    ordered = sorted(values)
    return (ordered[rank - 1], ordered[-rank]) if rank else None


def shift_interval(before: Sequence[float], after: Sequence[float], error: float) -> Interval | None:
    """Returns the range of all differences between two sets, as an interval for the shift from one to the other.

    It misses only if, once shifted back, one set lies wholly above the other. For 1% that takes five values of each,
    where the sign test takes eight. The range only grows with more values, so it stays valid after any number of them.
    """
    if math.comb(len(before) + len(after), len(before)) * error < 2:
        return None
    return min(after) - max(before), max(after) - min(before)
