"""Has the turns of all sides run on one CPU, and measures how long a turn waited for its CPU.

The CPUs of a virtual machine differ in speed from second to second, and a process tends to wake on the CPU that it
last had. Two sides would thus each keep a CPU of their own, and differ as those CPUs do. The thread is only moved,
and never pinned, so the workload and the scheduler are as free as ever.
"""

import contextlib
import os
import time
from typing import List, Tuple

# A turn had its CPU to itself, and used no other, if its waits and its other threads each took under this fraction.
_NEGLIGIBLE = 0.05
# A thread that ran for this share of a turn was waiting for nothing.
_BUSY = 0.8
# The place of the CPU's number in /proc/PID/stat, counted from the end of the process's name.
_PROCESSOR_FIELD = 36


class Placement:
    def __init__(self) -> None:
        self._schedstat, self._stat = _open("/proc/self/schedstat"), _open("/proc/self/stat")
        # Moving a thread beside one of its own helpers would slow both.
        self._has_helpers = True
        # The last turn's work was all done by this thread, and not by others or by processes that it waited for.
        self.was_solo = False

    def begin_turn(self, cpu: int) -> None:
        if cpu >= 0 and not self._has_helpers:
            with contextlib.suppress(OSError):
                allowed = os.sched_getaffinity(0)
                if cpu in allowed:
                    os.sched_setaffinity(0, {cpu})
                    os.sched_setaffinity(0, allowed)
        self._before = self._clocks()

    def end_turn(self) -> Tuple[float, int]:
        """Returns the seconds that the turn waited for a CPU, and that CPU if it suits the next turn, or else -1."""
        seconds, queued, own, helped = (now - before for now, before in zip(self._clocks(), self._before))
        self._has_helpers = helped > _NEGLIGIBLE * seconds
        self.was_solo = not self._has_helpers and own > _BUSY * (seconds - queued)
        fields = _fields(self._stat)
        is_suitable = len(fields) > _PROCESSOR_FIELD and not self._has_helpers and queued < _NEGLIGIBLE * seconds
        return queued, int(fields[_PROCESSOR_FIELD]) if is_suitable else -1

    def _clocks(self) -> Tuple[float, float, float, float]:
        """Returns the time, this thread's wait for CPUs, its CPU time, and that of all other threads."""
        queued = [int(field) / 1e9 for field in _fields(self._schedstat)[1:2] if field.isdigit()]
        own = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
        return time.perf_counter(), sum(queued), own, time.process_time() - own


def _open(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError:
        return -1


def _fields(descriptor: int) -> List[bytes]:
    try:
        return os.pread(descriptor, 1024, 0).rpartition(b")")[2].split()
    except OSError:
        return []
