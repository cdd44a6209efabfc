"""Reads the samples of a trial, either as they were measured or as costs, of which lower is always better."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from fleet_proto.schema.evidence_pb2 import Series, TrialResult
from fleet_proto.schema.records_pb2 import Experiment, Inquiry, Pair
from fleet_proto.series import TIME, SeriesName

# Replaces a zero, which has no logarithm and no inverse.
ALMOST_ZERO = 1e-100
# A workload's trial is long enough to meet rare stalls once its samples cover this many calls, or this many seconds.
LONG_CALLS, LONG_SECONDS = 200, 2.0


def find(trial: TrialResult, series: SeriesName) -> Series:
    """Returns the trial's series of this name, or an empty series if the trial has none."""
    name = str(series)
    return next((found for found in trial.series if found.name == name), Series())


def samples(trial: TrialResult, series: SeriesName) -> list[float]:
    return list(find(trial, series).samples)


def calls_in(trial: TrialResult) -> int:
    """Counts the calls that the trial timed. One sample may be the mean of a batch of calls."""
    return len(find(trial, TIME).samples) * max(1, trial.batch)


def is_long(trial: TrialResult) -> bool:
    seconds = sum(find(trial, TIME).samples) * max(1, trial.batch) + trial.untimed_seconds
    return calls_in(trial) >= LONG_CALLS or seconds >= LONG_SECONDS


def has_zero(trial: TrialResult, series: SeriesName) -> bool:
    return series.is_metric and 0 in find(trial, series).samples


def costs(trial: TrialResult, series: SeriesName, as_mean: bool = False) -> list[float]:
    """Returns the samples, with rates inverted so that lower is better.

    A trial that has a zero gives only its mean, since a median would hide the zeros.
    """
    found = find(trial, series)
    values = list(found.samples)
    if values and (as_mean or has_zero(trial, series)):
        values = [max(fmean(values), ALMOST_ZERO)]
    return [1 / value for value in values] if found.higher_is_better else values


class Summary(NamedTuple):
    """The logarithms of one trial's median, mean, least and greatest cost."""

    median: float
    mean: float
    least: float
    most: float

    @classmethod
    def of(cls, costs: Sequence[float]) -> "Summary":
        return cls(*(math.log(max(figure(costs), ALMOST_ZERO)) for figure in (median, fmean, min, max)))


def summary(trial: TrialResult, series: SeriesName, as_mean: bool = False) -> Summary | None:
    return Summary.of(found) if (found := costs(trial, series, as_mean)) else None


def series_of(record: Pair | Experiment | Inquiry) -> SeriesName:
    """Returns the series that the record is judged by, which is the time unless the record names another."""
    return SeriesName.parse(record.series) if record.series else TIME
