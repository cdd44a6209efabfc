"""Reads the probe's reports, and converts their parts to the protocol's messages."""

from __future__ import annotations

import contextlib
import json
from typing import Any, Dict, List, Mapping

from fleet_agent.probe import messages
from fleet_agent.probe.messages import Report
from fleet_proto.benchmark_names import judged_series
from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.evidence_pb2 import Op, OpTrace, Series, TrialResult, Usage, ValueDigest
from fleet_proto.series import TIME, SeriesName

_MOST_BYTES = 32 * 1024 * 1024

Samples = Dict[SeriesName, List[float]]


class ReportReader:
    """Merges the lines that one process sends into a single Report, and keeps every sample."""

    def __init__(self) -> None:
        self.report = Report()
        self._partial_line = b""
        self._total_bytes = 0
        self._samples: Samples = {}

    def add(self, data: bytes) -> None:
        self._total_bytes += len(data)
        if self._total_bytes > _MOST_BYTES:
            return
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            # The measured code may have written to a descriptor that is not its own.
            with contextlib.suppress(ValueError, TypeError):
                fields = json.loads(line)
                self._add_samples(Report(**fields))
                self.report = self.report._replace(**fields)

    def _add_samples(self, news: Report) -> None:
        if news.sample is not None:
            phases = {SeriesName.phase(as_text(name)): seconds for name, seconds in news.phases.items()}
            for name, seconds in {TIME: news.sample, **phases}.items():
                self._samples.setdefault(name, []).append(float(seconds))

    def take_samples(self) -> Samples:
        """Returns the samples that have arrived since the last call."""
        samples, self._samples = self._samples, {}
        return samples


def _fields(message: Mapping[str, object], **changes: object) -> dict[str, Any]:
    return {**message, **changes}


def figure_series(benchmark: str, figure: messages.Figure) -> Series:
    series = judged_series(benchmark)
    return Series(name=str(series), samples=[figure["value"]], unit=as_text(figure["unit"]) if series.is_metric else "")


def fill_result(report: Report, result: TrialResult, secrets: Secrets) -> None:
    """Copies the parts of the report that belong in the result, other than its series."""
    result.batch, result.second_call = report.batch, report.second_call
    result.all_calls, result.gained_bytes_a_call = report.all_calls, report.gained_bytes_a_call
    result.untimed_seconds = report.untimed
    result.frameworks.extend(report.frameworks)
    if report.value:
        preview = secrets.mask(as_text(report.value["preview"]))
        result.value.CopyFrom(ValueDigest(**_fields(report.value, preview=preview)))
    if report.usage:
        result.usage.CopyFrom(Usage(**_fields(report.usage)))


def op_trace(trace: messages.OpTrace, cell: str) -> OpTrace:
    ops = [Op(**_fields(op, name=as_text(op["name"]), within=as_text(op["within"]))) for op in trace["ops"]]
    return OpTrace(**_fields(trace, cell=cell, ops=ops))
