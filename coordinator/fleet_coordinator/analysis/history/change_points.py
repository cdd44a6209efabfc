"""Finds where a noisy sequence of logarithms moves to a new level.

asv's solver proposes the places. Left to choose its own penalty, it takes a busy machine's outliers for the noise's
size and misses steps of 10%. So it gets a low penalty here, and each of its proposals must then pass a test.
"""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

_FEWEST_RUNS = 4
_LEAST_NOISE = 0.002
# The cost of a proposal, in units of the noise.
_PENALTY = 6.0
# A level between two others must last this many runs. A shorter one is a spike.
_SHORTEST_LEVEL = 3


class Level(NamedTuple):
    """One run's figure as the logarithm of a cost, and the standard error that the run's own trials suggest."""

    value: float
    error: float


class ChangePoint(NamedTuple):
    # The index of the first value at the new level.
    place: int
    # The new level less the old one.
    shift: float


def noise_of(levels: Sequence[Level]) -> float:
    """Estimates the standard deviation from the differences between neighbours, which few steps disturb."""
    moves = [abs(after.value - before.value) for before, after in itertools.pairwise(levels)]
    return max(1.05 * median(moves or [0]), _LEAST_NOISE)


def _rank_score(before: Sequence[float], after: Sequence[float]) -> float:
    """Returns the z of Mann and Whitney's test. `before` must be sorted."""
    pairs = len(before) * len(after)
    below = sum(bisect_left(before, value) + bisect_right(before, value) for value in after) / 2
    return abs(below - pairs / 2) / math.sqrt(pairs * (len(before) + len(after) + 1) / 12)


class _Sequence:
    def __init__(self, levels: Sequence[Level], least_shift: float) -> None:
        noise = noise_of(levels)
        self._values = [level.value for level in levels]
        self._errors = [math.hypot(noise, level.error) for level in levels]
        self._moves = sorted(abs(after - before) for before, after in itertools.pairwise(self._values))
        self._least_shift = least_shift
        # The best of all places is tested, so a longer sequence needs a higher score for the same rate of errors.
        self._least_score = 1.5 + 0.42 * math.log(len(levels))
        self._strengths: dict[tuple[int, int, int], float] = {}

    def proposals(self) -> list[int]:
        # Importing asv loads all of its commands.
        from asv.step_detect import solve_potts_approx

        ends, _, _ = solve_potts_approx(self._values, [1 / error for error in self._errors], gamma=_PENALTY)
        return [0, *ends]

    def shift(self, start: int, place: int, end: int) -> float:
        return median(self._values[place:end]) - median(self._values[start:place])

    def strength(self, start: int, place: int, end: int) -> float:
        """Weighs the step between two stretches. From 1 upwards, it counts."""
        if (start, place, end) not in self._strengths:
            before, after = sorted(self._values[start:place]), sorted(self._values[place:end])
            strength = max(_rank_score(before, after) / self._least_score, self._plainness(start, place, end))
            self._strengths[start, place, end] = min(strength, abs(self.shift(start, place, end)) / self._least_shift)
        return self._strengths[start, place, end]

    def _plainness(self, start: int, place: int, end: int) -> float:
        """Weighs a step that has too few runs for ranks, by how far it exceeds the other moves from run to run."""
        before, after = self._values[start:place], self._values[place:end]
        is_spike = (len(before) < _SHORTEST_LEVEL and start > 0) or (
            len(after) < _SHORTEST_LEVEL and end < len(self._values)
        )
        gap = max(min(after) - max(before), min(before) - max(after))
        if is_spike or gap <= 0 or len(before) < 2:
            return 0
        others = list(self._moves)
        others.remove(abs(after[0] - before[-1]))
        runs = min(len(before), len(after))
        large_move = others[-1] if runs == 1 else others[int(0.85 * len(others))]
        error = max(self._errors[place - 1 : place + 1])
        return gap / (max(large_move, error) * (2 + 3 / runs + 8 / len(others)))

    def best_place(self, start: int, place: int, end: int) -> int:
        """Moves a step to where Cauchy's distribution makes it likeliest. A run far from both levels has no say."""
        old, new = median(self._values[start:place]), median(self._values[place:end])
        gains = (
            math.log((error**2 + (value - old) ** 2) / (error**2 + (value - new) ** 2))
            for value, error in zip(self._values[start : end - 1], self._errors[start : end - 1], strict=True)
        )
        costs = list(itertools.accumulate(gains))
        return start + 1 + costs.index(min(costs))


def change_points(levels: Sequence[Level], least_shift: float) -> list[ChangePoint]:
    if len(levels) < _FEWEST_RUNS or max(levels).value - min(levels).value < least_shift:
        return []
    sequence = _Sequence(levels, least_shift)
    edges = sequence.proposals()
    while len(edges) > 2:
        strength, weakest = min((sequence.strength(*edges[n - 1 : n + 2]), n) for n in range(1, len(edges) - 1))
        if strength >= 1:
            break
        del edges[weakest]
        for n in range(max(1, weakest - 1), min(weakest + 1, len(edges) - 1)):
            edges[n] = sequence.best_place(*edges[n - 1 : n + 2])
    for n in range(1, len(edges) - 1):
        edges[n] = sequence.best_place(*edges[n - 1 : n + 2])
    return [ChangePoint(edges[n], sequence.shift(*edges[n - 1 : n + 2])) for n in range(1, len(edges) - 1)]
