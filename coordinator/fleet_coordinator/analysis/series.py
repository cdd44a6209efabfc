"""A trial's series as costs, so that all rules can take lower to be better."""

from fleet_proto.evidence_pb2 import Series, TrialResult
from fleet_proto.records_pb2 import Experiment, Inquiry, Pair


def find(trial: TrialResult, series: str) -> Series:
    return next((found for found in trial.series if found.name == series), Series())


def samples(trial: TrialResult, series: str) -> list[float]:
    return list(find(trial, series).samples)


def costs(trial: TrialResult, series: str) -> list[float]:
    """A rate is turned over."""
    found = find(trial, series)
    return [1 / sample for sample in found.samples] if found.higher_is_better else list(found.samples)


def series_of(record: Pair | Experiment | Inquiry) -> str:
    return record.series or "time"
