"""The events of one process, in columns, as a reader collects them. Times are in microseconds."""

import re
from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fleet_proto.protocol import CALL_MARK

T = TypeVar("T", bound=Hashable)

# The ranges that may mark a step, the most trusted first.
_MARKS = (
    re.compile(re.escape(CALL_MARK)),
    re.compile(r"ProfilerStep#\d+"),
    re.compile(r"(?i)(train(ing)?[ _])?(step|iter|iteration|batch)([ _#:=-]*\d*|[ _#:=-]*\d* ?[\[(].*)"),
)
_MOST_NAMES = 1000
MOST_UNPACKED_BYTES = 20 << 30
# With shapes that never repeat, each op would be a site of its own.
_MOST_SITES = 200_000
# Of one kind, in one process. A trace of 2 GB has about two million ops.
_MOST_SPANS = 30_000_000


class TooLarge(Exception):
    """Its text is the limit."""


class Numbered(dict[T, int], Generic[T]):
    """Gives each new key the next number."""

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]


class Spans:
    """`lane` is a thread or a GPU, and `what` a place among the Events' names or sites."""

    def __init__(self) -> None:
        self.start, self.length = array("d"), array("d")
        self.lane, self.what = array("i"), array("i")
        # They tie a kernel to its launch, and to its op; -1 for none.
        self.correlation, self.external = array("q"), array("q")

    def __len__(self) -> int:
        return len(self.start)

    def add(self, start: float, length: float, lane: int, what: int, correlation: int = -1, external: int = -1) -> None:
        if len(self.start) == _MOST_SPANS:
            raise TooLarge(f"{_MOST_SPANS:,} events of one kind")
        self.start.append(start)
        self.length.append(length)
        self.lane.append(lane)
        self.what.append(what)
        self.correlation.append(correlation)
        self.external.append(external)


@dataclass
class Events:
    ops: Spans = field(default_factory=Spans)
    # The host's calls of CUDA's runtime and driver.
    calls: Spans = field(default_factory=Spans)
    kernels: Spans = field(default_factory=Spans)
    # Memsets too.
    copies: Spans = field(default_factory=Spans)
    # By how far they are trusted: each mark's start and end.
    marks: dict[int, list[tuple[float, float]]] = field(default_factory=dict)
    # All other ranges, by their names without numbers. They are steps if they hold nearly all of the work.
    ranges: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    names: Numbered[str] = field(default_factory=Numbered)
    # An op's name, and its shapes and dtypes as JSON.
    sites: Numbered[tuple[str, bytes, bytes]] = field(default_factory=Numbered)
    threads: Numbered[Hashable] = field(default_factory=Numbered)
    devices: Numbered[Hashable] = field(default_factory=Numbered)
    # By a device's number in the trace.
    gpus: dict[Hashable, str] = field(default_factory=dict)
    rank: int | None = None
    # The trace broke off, so its last step may be incomplete.
    is_cut: bool = False

    def site(self, name: str, shapes: bytes, dtypes: bytes) -> int:
        key = name, shapes, dtypes
        return self.sites[key if len(self.sites) < _MOST_SITES or key in self.sites else (name, b"", dtypes)]

    def mark(self, name: str, start: float, length: float) -> bool:
        """Keeps a range if it marks a step."""
        for trust, pattern in enumerate(_MARKS):
            if pattern.fullmatch(name):
                self.marks.setdefault(trust, []).append((start, start + length))
                return True
        return False

    def range(self, name: str, start: float, length: float) -> None:
        """For a range that is no op."""
        plain = re.sub(r"\d+", "", name[:200])
        if not self.mark(name, start, length) and (plain in self.ranges or len(self.ranges) < _MOST_NAMES):
            self.ranges.setdefault(plain, []).append((start, start + length))


@dataclass
class Recording:
    """All that one file holds."""

    source: str
    processes: list[Events]
    facts: dict[str, str] = field(default_factory=dict)
    flaws: list[str] = field(default_factory=list)
