"""Samples the Python stacks of a first call from a second thread. The call may be over before py-spy could attach."""

import os
import sys
import threading
from time import perf_counter
from typing import Any, Callable, Dict, List, Tuple

from ..messages import Function
from ..process import lines

_PAUSE_SECONDS = 0.001

Stack = Tuple[Function, ...]


def _newest_descendant(pid: int) -> List[str]:
    """Returns a list with the name of the process's most recently started descendant, or an empty list."""
    children = "".join(lines("/proc/{0}/task/{0}/children".format(pid))).split()
    return children and (_newest_descendant(int(children[-1])) or lines("/proc/{}/comm".format(children[-1])))


def sample_stacks(work: Callable[[], Any]) -> List[Tuple[Stack, float]]:
    """Calls `work`, and returns the seconds spent under each stack. A stack starts with its outermost function."""
    caller, is_done = threading.get_ident(), threading.Event()
    seconds: Dict[Stack, float] = {}

    def sample() -> None:
        last = perf_counter()
        while not is_done.wait(_PAUSE_SECONDS):
            frame: Any = sys._current_frames()[caller]
            # The call may be waiting for a subprocess, such as a compiler, which no Python frame shows.
            functions = [("<child process>", name) for name in _newest_descendant(os.getpid())]
            while frame:
                functions.append((frame.f_code.co_filename, getattr(frame.f_code, "co_qualname", frame.f_code.co_name)))
                frame = frame.f_back
            # Native code that holds the GIL delays a sample, so a sample counts for all the time since the last.
            stack, now = tuple(reversed(functions)), perf_counter()
            seconds[stack], last = seconds.get(stack, 0) + now - last, now

    sys.setswitchinterval(_PAUSE_SECONDS)
    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    work()
    is_done.set()
    sampler.join()
    return list(seconds.items())
