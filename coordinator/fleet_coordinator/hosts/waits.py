"""Reports, every few seconds, a job's place in the queue for a machine and how long it has waited."""

import asyncio
import time

from fleet_coordinator.logs import log
from fleet_coordinator.progress import Progress, WaitEnded, Waiting

# Redrawing the terminal can disturb the trial that is being waited for, so a long wait is reported less often.
_FIRST_TICKS_SECONDS, _LATER_TICKS_SECONDS = 1, 5
_LONG_WAIT_SECONDS = 10


class WaitClock:
    def __init__(self, host: str, progress: Progress) -> None:
        self._host = host
        self._progress = progress
        self._began = 0.0
        self._earlier_seconds = 0.0
        self._tick: asyncio.TimerHandle | None = None

    def waiting(self, ahead: int) -> None:
        """Begins a wait, or moves it to a new place in the queue."""
        if self._tick:
            self._tick.cancel()
        else:
            self._began = time.monotonic()
        seconds = time.monotonic() - self._began
        self._progress.report(Waiting(self._host, ahead, seconds, self._earlier_seconds + seconds))
        pause = _FIRST_TICKS_SECONDS if seconds < _LONG_WAIT_SECONDS else _LATER_TICKS_SECONDS
        self._tick = asyncio.get_running_loop().call_later(pause, self.waiting, ahead)

    def stop(self) -> None:
        if self._tick:
            self._tick.cancel()
            self._tick, seconds = None, time.monotonic() - self._began
            self._earlier_seconds += seconds
            self._progress.report(WaitEnded(self._host))
            if seconds >= _LONG_WAIT_SECONDS:
                log.info("waited for the machine", host=self._host, seconds=round(seconds))
