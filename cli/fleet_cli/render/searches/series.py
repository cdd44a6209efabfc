"""The words in which an answer speaks of its series: memory is larger, and not slower."""

from dataclasses import dataclass

from fleet_coordinator.wording.names import series_name
from fleet_coordinator.wording.units import factor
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


def _of_memory(quantity: str, subject: str, pattern: str) -> Words:
    return Words(quantity, subject, "saving", "small", "large", "smaller", "larger", "raise it", "raises it", pattern)


_MEMORY = {
    PEAK_RSS: _of_memory("memory", "its peak", "takes {ratio}× the memory of {other}"),
    GPU_MEMORY: _of_memory("GPU memory", "its peak", "takes {ratio}× the GPU memory of {other}"),
    MEMORY_GROWTH: _of_memory("growth", "its growth", "grows by {ratio}× as much memory in each call as {other}"),
}


def words_for(series: SeriesName) -> Words:
    return _MEMORY.get(series, Words())


def scope(series: SeriesName) -> str:
    """Returns the words after "slower" for a series that is a part of the time."""
    if series == FIRST_CALL:
        return " in its first call"
    return f" in {series_name(series)}" if series == SETUP or series.is_phase else ""
