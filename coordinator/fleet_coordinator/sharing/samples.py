"""Every sample that a run's statistics use, as flat rows."""

from collections.abc import Iterator
from typing import TypedDict

from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.names import matrix_name
from fleet_proto.schema.evidence_pb2 import Series
from fleet_proto.series import SeriesName


class Sample(TypedDict):
    run: str
    name: str
    host: str
    arch: str
    variant: str
    # As "threads=2 params.size=100".
    matrix: str
    round: int
    # "time", "phase:NAME", "metric:NAME", "setup", "first_call", "peak_rss" or "peak_gpu_memory".
    metric: str
    # The sample's position within its trial, counted from 1.
    sample: int
    value: float
    unit: str
    # With its parameters. None outside a suite.
    benchmark: str | None


def _unit_of(series: Series) -> str:
    name = SeriesName.parse(series.name)
    return series.unit if name.is_metric else "B" if name.is_memory else "s"


def samples_of(result: Result) -> Iterator[Sample]:
    run = result.evidence.run
    for known in result.cells:
        cell, point = known.cell, matrix_name(known.cell)
        for number, series in ((number, series) for number, trial in known.trials.items() for series in trial.series):
            for position, value in enumerate(series.samples, 1):
                yield Sample(
                    run=run.id,
                    name=run.name,
                    host=cell.host,
                    arch=cell.arch,
                    variant=cell.variant,
                    matrix=point,
                    round=number,
                    metric=series.name,
                    sample=position,
                    value=value,
                    unit=_unit_of(series),
                    benchmark=cell.benchmark or None,
                )
