"""Reduces a cell's trials in one run to the few figures in which steps are sought."""

import math
from array import array
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from fleet_coordinator.analysis.history.change_points import Level
from fleet_coordinator.evidence.series import Summary


class Reading(NamedTuple):
    # From the trials' medians, and from their least samples. Other work on the machine disturbs the latter far less,
    # but a change that spares the fastest calls shows only in the former.
    typical: Level
    least: Level


class Readings(NamedTuple):
    own: Reading
    paired: Reading | None = None
    # Equal in two runs if the baseline had the same packages, files and settings in both.
    baseline: str = ""


class ReadingLog:
    """A list of Readings in an array. As tuples, those of a large suite's history would take hundreds of megabytes."""

    def __init__(self) -> None:
        self._numbers = array("d")
        self._baselines: list[str | None] = []

    def append(self, readings: Readings) -> None:
        for reading in filter(None, (readings.own, readings.paired)):
            self._numbers.extend((*reading.typical, *reading.least))
        self._baselines.append(readings.baseline if readings.paired else None)

    def __iter__(self) -> Iterator[Readings]:
        levels = map(Level, self._numbers[::2], self._numbers[1::2])
        readings = map(Reading, levels, levels)
        for baseline in self._baselines:
            own = next(readings)
            yield Readings(own) if baseline is None else Readings(own, next(readings), baseline)


def _middle(values: Sequence[float]) -> Level:
    middle = median(values)
    return Level(middle, 1.86 * median(abs(value - middle) for value in values) / math.sqrt(len(values)))


def own_reading(trials: Sequence[Summary]) -> Reading:
    least = sorted(trial.least for trial in trials)
    # The least sample is only as sure as the next trials come close to it.
    error = (least[:3][-1] - least[0]) / 2
    return Reading(_middle([trial.median for trial in trials]), Level(least[0], error))


def paired_reading(rounds: Sequence[tuple[Summary, Summary]]) -> Reading:
    """Reads a cell relative to its baseline. Each round has the baseline's trial, and then the cell's."""
    return Reading(
        _middle([own.median - baseline.median for baseline, own in rounds]),
        _middle([own.least - baseline.least for baseline, own in rounds]),
    )
