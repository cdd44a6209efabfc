"""The names of the series of samples that a trial reports.

On the wire, in the store and in JSON, a name is text such as `time`, `phase:forward` or `metric:speed`.
Only this module parses and writes that text.
"""

from __future__ import annotations

import enum
from typing import NamedTuple


class SeriesKind(enum.Enum):
    """Who defines a series. Each value is the prefix of the text form."""

    # A part of a call's time, which a workload names.
    PHASE = "phase:"
    # A figure that a program prints, which the spec names.
    METRIC = "metric:"
    # One of fleet's own measurements. It comes last because its empty prefix fits any text.
    BUILT_IN = ""

    # Names are hashed for every trial after every round, and Enum's own hash is written in Python.
    __hash__ = object.__hash__


class SeriesName(NamedTuple):
    label: str
    kind: SeriesKind = SeriesKind.BUILT_IN

    @classmethod
    def phase(cls, label: str) -> SeriesName:
        return cls(label, SeriesKind.PHASE)

    @classmethod
    def metric(cls, label: str) -> SeriesName:
        return cls(label, SeriesKind.METRIC)

    @classmethod
    def parse(cls, text: str) -> SeriesName:
        kind = next(kind for kind in SeriesKind if text.startswith(kind.value))
        return cls(text[len(kind.value) :], kind)

    def __str__(self) -> str:
        return self.kind.value + self.label

    @property
    def is_phase(self) -> bool:
        return self.kind is SeriesKind.PHASE

    @property
    def is_metric(self) -> bool:
        return self.kind is SeriesKind.METRIC

    @property
    def is_memory(self) -> bool:
        return self in (PEAK_RSS, GPU_MEMORY, MEMORY_GROWTH)


# The seconds of one call, of one step of a program's window, or of a whole program.
TIME = SeriesName("time")
SETUP = SeriesName("setup")
FIRST_CALL = SeriesName("first_call")
# The most bytes that a trial held, in main memory and on its GPUs.
PEAK_RSS = SeriesName("peak_rss")
GPU_MEMORY = SeriesName("peak_gpu_memory")
# The bytes by which a workload's process grew with each timed call. Less than LEAST_GROWTH counts as that much.
MEMORY_GROWTH = SeriesName("memory_growth")
LEAST_GROWTH = 128
# A program's time without Python's start, imports and exit.
MAIN_PHASE = SeriesName.phase("main")
# The metrics of a server under `load`, with their units.
THROUGHPUT, P50, P99 = map(SeriesName.metric, ("throughput", "p50", "p99"))
LOAD_UNITS = {THROUGHPUT: "req/s", P50: "s", P99: "s"}
