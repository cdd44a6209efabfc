"""Finds the steps in one cell's history, in its ratio to a steady baseline where it has one."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.history.change_points import Level, change_points, noise_of
from fleet_coordinator.analysis.history.readings import Reading, Readings

# A step is sought in a later reading only this many runs away from one that is already known.
_CLEARANCE = 2
_LEAST_MARGIN = 0.001


@dataclass(frozen=True)
class Shift:
    # The index of the first run at the new level, and the logarithm of the new cost over the old.
    place: int
    size: float
    is_paired: bool


def has_steady_baseline(runs: Sequence[Readings]) -> bool:
    return all(run.paired for run in runs) and len({run.baseline for run in runs}) == 1


def _sequences(runs: Sequence[Readings]) -> Iterator[tuple[int, list[Level], bool]]:
    """Yields each sequence to search, the most trusted first: its first run, its levels, and whether it is paired."""

    def quieter_first(readings: Sequence[Reading]) -> list[list[Level]]:
        return sorted(([each.typical for each in readings], [each.least for each in readings]), key=noise_of)

    for _, stretch in itertools.groupby(range(len(runs)), lambda n: runs[n].paired and runs[n].baseline):
        places = list(stretch)
        if paired := [found for n in places if (found := runs[n].paired)]:
            yield from ((places[0], levels, True) for levels in quieter_first(paired))
    if not has_steady_baseline(runs):
        yield from ((0, levels, False) for levels in quieter_first([run.own for run in runs]))


def find_shifts(runs: Sequence[Readings], margin: float) -> list[Shift]:
    """Returns the changes of level that exceed the margin, in order."""
    found: list[Shift] = []
    least = math.log1p(max(margin, _LEAST_MARGIN))
    for first, levels, is_paired in _sequences(runs):
        known = sorted(each.place - first for each in found if first < each.place < first + len(levels))
        starts = [0, *(place + _CLEARANCE for place in known)]
        ends = [*(max(0, place - _CLEARANCE) for place in known), len(levels)]
        for start, end in zip(starts, ends, strict=True):
            points = change_points(levels[start:end], least)
            found += [Shift(first + start + point.place, point.shift, is_paired) for point in points]
    return sorted(found, key=lambda each: each.place)
