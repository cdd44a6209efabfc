"""Measures by how much a workload's process grows from call to call, without any reading between timed calls."""

from .. import process
from ..messages import Report
from .timing import Timer

# Allocators and the kernel's counters move in steps, so growth counts only beyond this many bytes and calls.
_STEP_BYTES, _FEWEST_CALLS = 256 << 10, 8
_LONGEST_CHECK_SECONDS = 1.0


class Growth:
    """Create it just before the first timed call."""

    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._begin()

    def _begin(self) -> None:
        self._calls, self._bytes = self._timer.calls, process.own_memory()

    def _bytes_a_call(self) -> float:
        gained = process.own_memory() - self._bytes
        return gained / max(1, self._timer.calls - self._calls) if gained > _STEP_BYTES else 0

    def report(self, checks: bool) -> Report:
        """A cache grows until it is full. With `checks`, further calls tell that from a leak."""
        timer = self._timer
        timed, gained, lasting = timer.calls - self._calls, self._bytes_a_call(), None
        if checks and timed >= _FEWEST_CALLS:
            self._begin()
            if gained:
                timer.run(max(1, min(timed, int(_LONGEST_CHECK_SECONDS / (timer.seconds_a_call or 1)))))
            lasting = self._bytes_a_call()
        return Report(all_calls=timer.calls, gained_bytes_a_call=gained, lasting_growth=lasting)
