"""Samples the Python stacks of a first call from a second thread. The call may be over before py-spy could attach."""

import os
import sys
import threading
from time import perf_counter
from typing import Any, Callable, Dict, List, Tuple

from ..process import lines

_PAUSE_SECONDS = 0.001

Stack = Tuple[Tuple[str, str], ...]


def _newest_descendant(pid: int) -> List[str]:
    """The name of its program, if there is one."""
    children = "".join(lines("/proc/{0}/task/{0}/children".format(pid))).split()
    return children and (_newest_descendant(int(children[-1])) or lines("/proc/{}/comm".format(children[-1])))


def sampled(work: Callable[[], Any]) -> List[Tuple[Stack, float]]:
    """The seconds under each stack of files and function names, the outermost first."""
    caller, is_done = threading.get_ident(), threading.Event()
    seconds: Dict[Stack, float] = {}

    def sample() -> None:
        last = perf_counter()
        while not is_done.wait(_PAUSE_SECONDS):
            frame: Any = sys._current_frames()[caller]
            # What the call waits for may be a compiler, which no Python frame shows.
            functions = [("<child process>", name) for name in _newest_descendant(os.getpid())]
            while frame:
                functions.append((frame.f_code.co_filename, getattr(frame.f_code, "co_qualname", frame.f_code.co_name)))
                frame = frame.f_back
            # Native code that holds the GIL delays a sample, so each stands for all the time since the last.
            stack, now = tuple(reversed(functions)), perf_counter()
            seconds[stack], last = seconds.get(stack, 0) + now - last, now

    sys.setswitchinterval(_PAUSE_SECONDS)
    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    work()
    is_done.set()
    sampler.join()
    return list(seconds.items())
