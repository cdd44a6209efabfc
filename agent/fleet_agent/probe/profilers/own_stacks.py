"""Samples the Python stacks of a set-up or a first call from a second thread, since py-spy would attach too late."""

import contextlib
import os
import sys
from _thread import allocate_lock, get_ident, start_new_thread
from functools import partial
from time import perf_counter
from typing import Callable, Dict, Iterator, List, Tuple

from ..messages import Frame, Observed
from ..process import lines
from .activity import Watch
from .frames import described, outwards

_PAUSE_SECONDS = 0.001
# If the caller ran unseen for this long and has moved on, that time is charged to no stack rather than a wrong one.
_UNSEEN_SECONDS = 0.05
_MOST_STACKS = 2000

Stack = Tuple[Frame, ...]


def _newest_descendant(pid: int) -> List[str]:
    """Returns a list with the name of the process's most recently started descendant, or an empty list."""
    children = "".join(lines("/proc/{0}/task/{0}/children".format(pid))).split()
    return children and (_newest_descendant(int(children[-1])) or lines("/proc/{}/comm".format(children[-1])))


@contextlib.contextmanager
def observing(watch: Watch, send: Callable[[Observed], None]) -> Iterator[None]:
    """Samples the block, and sends the seconds that it spent under each stack, with its activity."""
    # The workload may have gevent replace all of `threading`, so only the primitives from before that are used.
    caller, running, sampling = get_ident(), allocate_lock(), allocate_lock()
    seconds: Dict[Stack, float] = {}

    def sample() -> None:
        last = perf_counter()
        before: object = None
        try:
            # No bytecode runs between the pause and the look at the frames, so the caller cannot take the GIL back
            # and move on, however long this thread waits for a CPU.
            pauses = iter(partial(running.acquire, True, _PAUSE_SECONDS), True)
            for _, innermost in zip(pauses, iter(sys._current_frames, None)):
                # Native code that holds the GIL delays a sample, so a sample counts for all the time since the last.
                frames, now = [*map(described, outwards(innermost.pop(caller)))], perf_counter()
                innermost.clear()
                # The block may be waiting for a subprocess, such as a compiler, which no Python frame shows.
                # Reading /proc lets the caller go on unseen, so that is done only while it stands still.
                children = _newest_descendant(os.getpid()) if frames == before else ()
                stack = (*reversed(frames), *(("<child process>", name, 0) for name in children))
                seconds[stack], last, before = seconds.get(stack, 0) + now - last, now, frames
                is_late = perf_counter() - now > _UNSEEN_SECONDS
                if is_late and frames != [*map(described, outwards(sys._current_frames()[caller]))]:
                    last = perf_counter()
        finally:
            sampling.release()

    usual_interval = sys.getswitchinterval()
    sys.setswitchinterval(_PAUSE_SECONDS)
    running.acquire()
    sampling.acquire()
    start_new_thread(sample, ())
    watch.restart()
    yield
    activity = watch.activity()
    running.release()
    sampling.acquire()
    if sys.getswitchinterval() == _PAUSE_SECONDS:
        sys.setswitchinterval(usual_interval)
    send(Observed(stacks=sorted(seconds.items(), key=lambda item: -item[1])[:_MOST_STACKS], activity=activity))
