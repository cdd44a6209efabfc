"""A trial's series as costs, so that all rules can take lower to be better."""

from statistics import fmean

from fleet_proto.schema.evidence_pb2 import Series, TrialResult
from fleet_proto.schema.records_pb2 import Experiment, Inquiry, Pair

# Stands for zero, which has no logarithm and no inverse.
ALMOST_ZERO = 1e-100
# A workload's trial is long once its samples hold either of these.
LONG_CALLS, LONG_SECONDS = 200, 2.0


def find(trial: TrialResult, series: str) -> Series:
    return next((found for found in trial.series if found.name == series), Series())


def samples(trial: TrialResult, series: str) -> list[float]:
    return list(find(trial, series).samples)


def calls_in(trial: TrialResult) -> int:
    """Those that were sampled."""
    return len(find(trial, "time").samples) * max(1, trial.batch)


def is_long(trial: TrialResult) -> bool:
    return calls_in(trial) >= LONG_CALLS or sum(find(trial, "time").samples) * max(1, trial.batch) >= LONG_SECONDS


def has_zero(trial: TrialResult, series: str) -> bool:
    return series.startswith("metric:") and 0 in find(trial, series).samples


def costs(trial: TrialResult, series: str, as_mean: bool = False) -> list[float]:
    """The samples, with rates inverted. A trial with a zero gives only its mean, since a median would hide zeros."""
    found = find(trial, series)
    values = list(found.samples)
    if values and (as_mean or has_zero(trial, series)):
        values = [max(fmean(values), ALMOST_ZERO)]
    return [1 / value for value in values] if found.higher_is_better else values


def series_of(record: Pair | Experiment | Inquiry) -> str:
    return record.series or "time"
