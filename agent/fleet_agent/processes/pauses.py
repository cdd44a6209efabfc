"""The clock of a process tree that is stopped and continued. It stands still while the tree does."""

from __future__ import annotations

import bisect
import time


class Pauses:
    def __init__(self) -> None:
        # For each pause, by time.monotonic(): its beginning, its end, and the length of all pauses before it.
        self._began: list[float] = []
        self._ended: list[float] = []
        self._earlier: list[float] = []

    @property
    def is_paused(self) -> bool:
        return len(self._began) > len(self._ended)

    def begin(self) -> None:
        now = time.monotonic()
        self._earlier.append(now - self.own_time(now))
        self._began.append(now)

    def end(self) -> None:
        self._ended.append(time.monotonic())

    def own_time(self, moment: float) -> float:
        """Converts a time.monotonic() to the tree's clock, by subtracting the pauses up to that moment."""
        last = bisect.bisect(self._began, moment) - 1
        if last < 0:
            return moment
        ended = min(moment, self._ended[last]) if last < len(self._ended) else moment
        return moment - self._earlier[last] - (ended - self._began[last])

    def since(self, moment: float) -> float:
        """Returns the seconds for which the tree has been allowed to run since a time.monotonic()."""
        return self.own_time(time.monotonic()) - self.own_time(moment)
