"""What the probe needs of a suite, whichever framework it is written for."""

from time import perf_counter
from typing import Any, Callable, List, NamedTuple, Optional, Tuple

from ..messages import Figure, Listed, Misuse
from . import timing


class Benchmark(NamedTuple):
    """A benchmark that is set up."""

    # May be a timing.Interleaved.
    call: Callable[[], Any]
    pauses_gc: bool = False
    # For a benchmark that is not judged by its time: makes one call, and returns what that measured.
    figure: Optional[Callable[[], Figure]] = None

    def call_first(self) -> Tuple[Any, float]:
        """Returns the call's value, or else the figure, and the call's seconds."""
        began = perf_counter()
        value = (self.figure or self.call)()
        seconds = timing.finished_at(value) - began
        is_interleaved = isinstance(self.call, timing.Interleaved) and not self.figure
        return value, self.call.watch.seconds if is_interleaved else seconds  # type: ignore[attr-defined]


# Times or profiles a benchmark, and returns the value of its `call_first`, and the seconds of its fastest call.
Measure = Callable[[Benchmark], Tuple[Any, float]]


class Skipped(Misuse):
    def __init__(self, reason: str) -> None:
        super().__init__(f"the benchmark was skipped: {reason}", "")
        self.reason = reason


def missing(name: str) -> Misuse:
    return Misuse(f"the suite has no benchmark {name} here", "its parameters must read the same in every process")


class Suite:
    def list(self) -> List[Listed]:
        raise NotImplementedError

    def run(self, name: str, measure: Measure) -> None:
        """Sets a benchmark up, calls `measure` once, and tears it down. Call this in the order's order."""
        raise NotImplementedError
