"""Reads what the probe says on its pipe: one JSON object a line, each adding to what is known."""

from __future__ import annotations

import contextlib
import json
import time
from typing import Any

from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import Op, OpTrace, Series, TrialResult, Usage, ValueDigest

_MAX_BYTES = 32 * 1024 * 1024
_CALLING = ("first_call", "warm_up", "sample")


class Report:
    def __init__(self) -> None:
        self._unread = b""
        self._total = 0
        self._series: dict[str, list[float]] = {}
        self.facts: dict[str, Any] = {}

    def add(self, data: bytes) -> None:
        self._total += len(data)
        if self._total > _MAX_BYTES:
            return
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):
                news = dict(json.loads(line))
                if "sample" in news:
                    phases = {f"phase:{name}": seconds for name, seconds in dict(news.pop("phases")).items()}
                    for name, seconds in {"time": news.pop("sample"), **phases}.items():
                        self._series.setdefault(as_text(name), []).append(float(seconds))
                self.facts.update(news)

    @property
    def stage(self) -> str:
        return str(self.facts.get("stage", ""))

    @property
    def complete(self) -> bool:
        return self.stage == "done"

    def seconds_in_call(self) -> float:
        """A lower bound on the call that is running now. In a batch, only the mean of its calls can be bounded."""
        if self.stage not in _CALLING:
            return 0.0
        return max(0.0, float((time.monotonic() - self.facts["since"]) / self.facts.get("batch", 1)))

    def fill(self, result: TrialResult) -> None:
        facts = self.facts
        result.series.extend(Series(name=name, samples=samples) for name, samples in self._series.items())
        for name in ("setup", "first_call", "peak_rss"):
            if name in facts:
                result.series.append(Series(name=name, samples=[facts[name]]))
        result.batch, result.second_call = facts.get("batch", 0), facts.get("second_call", 0)
        result.frameworks.extend(facts.get("frameworks", []))
        if facts.get("value"):
            value = facts["value"]
            floats = [ValueDigest.Floats(**group) for group in value["floats"]]
            result.value.CopyFrom(
                ValueDigest(preview=as_text(value["preview"]), checksum=value["checksum"], floats=floats)
            )
        if "usage" in facts:
            result.usage.CopyFrom(Usage(**facts["usage"]))

    def op_trace(self, cell: str) -> OpTrace | None:
        trace = self.facts.get("trace")
        if trace is None:
            return None
        ops = [Op(**{**op, "name": as_text(op["name"]), "within": as_text(op["within"])}) for op in trace["ops"]]
        return OpTrace(cell=cell, **{**trace, "ops": ops})
