"""The raw events of one process, stored in columns to save memory. Times are in microseconds."""

import re
from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fleet_proto.protocol import CALL_MARK

T = TypeVar("T", bound=Hashable)

# Names of ranges that mark a step, from the most reliable to the least.
_MARKS = (
    re.compile(re.escape(CALL_MARK)),
    re.compile(r"ProfilerStep#\d+"),
    re.compile(r"(?i)(train(ing)?[ _])?(step|iter|iteration|batch)([ _#:=-]*\d*|[ _#:=-]*\d* ?[\[(].*)"),
)
_MOST_NAMES = 1000
MOST_UNPACKED_BYTES = 20 << 30
# If shapes never repeat, every op call has a signature of its own. Beyond this limit, shapes are dropped.
_MOST_SIGNATURES = 200_000
# The limit for one kind of event in one process. A trace of 2 GB has about two million ops.
_MOST_SPANS = 30_000_000


class TooLarge(Exception):
    """A trace exceeds a size limit. The message names the limit."""


class Numbered(dict[T, int], Generic[T]):
    """Assigns consecutive ids to keys as they are first looked up."""

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]


class Spans:
    """Timed events of one kind. `lane` is the id of a thread or GPU, and `label` that of a name or an op signature."""

    def __init__(self) -> None:
        self.start, self.length = array("d"), array("d")
        self.lane, self.label = array("i"), array("i")
        # The profiler's ids that link a kernel to its launch call and to its op; -1 for none.
        self.correlation, self.external = array("q"), array("q")

    def __len__(self) -> int:
        return len(self.start)

    def add(
        self, start: float, length: float, lane: int, label: int, correlation: int = -1, external: int = -1
    ) -> None:
        if len(self.start) == _MOST_SPANS:
            raise TooLarge(f"{_MOST_SPANS:,} events of one kind")
        self.start.append(start)
        self.length.append(length)
        self.lane.append(lane)
        self.label.append(label)
        self.correlation.append(correlation)
        self.external.append(external)


@dataclass
class Events:
    ops: Spans = field(default_factory=Spans)
    # The host's calls of the CUDA runtime and driver APIs.
    calls: Spans = field(default_factory=Spans)
    kernels: Spans = field(default_factory=Spans)
    # Memory copies and memsets.
    copies: Spans = field(default_factory=Spans)
    # The start and end of each step mark, by the index of its pattern in _MARKS.
    marks: dict[int, list[tuple[float, float]]] = field(default_factory=dict)
    # All other ranges, by name with digits removed. They count as steps if they hold nearly all of the launches.
    ranges: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    names: Numbered[str] = field(default_factory=Numbered)
    # A signature is an op's name, with its shapes and dtypes as unparsed JSON.
    signatures: Numbered[tuple[str, bytes, bytes]] = field(default_factory=Numbered)
    threads: Numbered[Hashable] = field(default_factory=Numbered)
    devices: Numbered[Hashable] = field(default_factory=Numbered)
    # Each GPU's model, by its device number in the trace.
    gpus: dict[Hashable, str] = field(default_factory=dict)
    rank: int | None = None
    # If true, the last step may be incomplete.
    is_truncated: bool = False

    def signature_id(self, name: str, shapes: bytes, dtypes: bytes) -> int:
        if len(self.signatures) >= _MOST_SIGNATURES and (name, shapes, dtypes) not in self.signatures:
            shapes = b""
        return self.signatures[name, shapes, dtypes]

    def add_mark(self, name: str, start: float, length: float) -> bool:
        """Records a range if its name marks a step, and returns whether it does."""
        for trust, pattern in enumerate(_MARKS):
            if pattern.fullmatch(name):
                self.marks.setdefault(trust, []).append((start, start + length))
                return True
        return False

    def add_range(self, name: str, start: float, length: float) -> None:
        """Records a user's annotation, as a step mark or else as a plain range."""
        plain = re.sub(r"\d+", "", name[:200])
        if not self.add_mark(name, start, length) and (plain in self.ranges or len(self.ranges) < _MOST_NAMES):
            self.ranges.setdefault(plain, []).append((start, start + length))


@dataclass
class Recording:
    """The raw contents of one trace file."""

    source: str
    processes: list[Events]
    facts: dict[str, str] = field(default_factory=dict)
    flaws: list[str] = field(default_factory=list)
