"""The words in which an answer speaks of its series: memory is larger, and not slower."""

from dataclasses import dataclass, replace

from fleet_coordinator.wording.names import series_name
from fleet_coordinator.wording.units import factor
from fleet_proto.benchmark_names import OBJECT_SIZE, TRACKED
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, MEMORY_GROWTH, PEAK_RSS, SETUP, SeriesName


@dataclass(frozen=True)
class Words:
    quantity: str = "time"
    # What a change makes faster or smaller, and the heading of that ratio.
    subject: str = "it"
    gain: str = "speed-up"
    fast: str = "fast"
    slow: str = "slow"
    faster: str = "faster"
    slower: str = "slower"
    slow_down: str = "slow it"
    slows_down: str = "slows it"
    # Follows the name of the worse side.
    pattern: str = "is {ratio}× slower than {other}"

    def gap(self, ratio: float, other: str) -> str:
        return self.pattern.format(ratio=factor(ratio), other=other)


def _of_size(quantity: str, subject: str, pattern: str) -> Words:
    return Words(quantity, subject, "saving", "small", "large", "smaller", "larger", "raise it", "raises it", pattern)


_SIZES = {
    PEAK_RSS: _of_size("memory", "its peak", "takes {ratio}× the memory of {other}"),
    GPU_MEMORY: _of_size("GPU memory", "its peak", "takes {ratio}× the GPU memory of {other}"),
    MEMORY_GROWTH: _of_size("growth", "its growth", "grows by {ratio}× as much memory in each call as {other}"),
    OBJECT_SIZE: _of_size("size", "it", "returns {ratio}× as large an object as {other}"),
    TRACKED: replace(_of_size("figure", "it", "has {ratio}× the figure of {other}"), gain="reduction"),
}


def words_for(series: SeriesName, benchmark: str) -> Words:
    """Outside a suite, a spec's own metric may have any name."""
    return _SIZES.get(series, Words()) if benchmark or not series.is_metric else Words()


def scope(series: SeriesName) -> str:
    """Returns the words after "slower" for a series that is a part of the time."""
    if series == FIRST_CALL:
        return " in its first call"
    return f" in {series_name(series)}" if series == SETUP or series.is_phase else ""
