"""Samples the Python stacks of a first call from a second thread. The call may be over before py-spy could attach."""

import sys
import threading
from time import perf_counter
from typing import Any, Callable, Dict, List, Tuple

_PAUSE_SECONDS = 0.001

Stack = Tuple[Tuple[str, str], ...]


def sampled(work: Callable[[], Any]) -> List[Tuple[Stack, float]]:
    """The seconds under each stack of files and function names, the outermost first."""
    caller, is_done = threading.get_ident(), threading.Event()
    seconds: Dict[Stack, float] = {}

    def sample() -> None:
        last = perf_counter()
        while not is_done.wait(_PAUSE_SECONDS):
            frame: Any = sys._current_frames()[caller]
            functions = []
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
