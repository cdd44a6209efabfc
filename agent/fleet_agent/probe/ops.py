"""An op trace from torch's own profiler, covering warm calls only, and bounded in time and memory."""

import inspect
import os
import signal
import sys
from time import perf_counter
from typing import Any, Callable, List, Tuple

from . import onednn, process
from .op_events import Event, events_of, find_kernels, op_rows
from .pipe import Pipe

TRACE_SECONDS = 2.0
MOST_CALLS = 20
MOST_EVENTS = 100000
# Ending a trace takes some ten times the memory that recording it did.
MOST_GROWTH_BYTES = 64 * 1024 * 1024


def trace_ops(run: Callable[[int], float], most_seconds: float, pipe: Pipe) -> None:
    """One call is sent first, so that it is kept whatever the longer trace meets."""
    tracer = _Tracer(run, most_seconds, pipe)
    ran: List[Tuple[float, str]] = []
    with onednn.listening(ran):
        events, seconds = tracer.trace(1, may_send=True)
    kernels = find_kernels(events, ran)
    pipe.send(trace={"calls": 1, "seconds": seconds, "ops": op_rows(events, kernels)})

    calls = min(MOST_CALLS, int(TRACE_SECONDS / seconds), MOST_EVENTS // max(1, len(events)))
    if calls:
        events, seconds = tracer.trace(calls, may_send=False)
        pipe.send(trace={"calls": calls, "seconds": seconds, "ops": op_rows(events, kernels)})


class _Tracer:
    def __init__(self, run: Callable[[int], float], most_seconds: float, pipe: Pipe) -> None:
        self._run = run
        self._most_seconds = most_seconds
        self._pipe = pipe

    def trace(self, calls: int, may_send: bool) -> Tuple[List[Event], float]:
        """The profiler can only be stopped from its own thread, so a signal's handler keeps it within its bounds."""
        profiler = sys.modules["torch"].autograd.profiler.profile
        has_shapes = "record_shapes" in inspect.signature(profiler).parameters
        profile = profiler(record_shapes=True) if has_shapes else profiler()

        def check(*_: Any) -> None:
            seconds, growth = perf_counter() - began, process.peak_memory() - peak
            if seconds < self._most_seconds and growth < MOST_GROWTH_BYTES + peak // 5:
                return
            signal.signal(signal.SIGPROF, signal.SIG_IGN)
            if may_send:
                profile.__exit__(None, None, None)
                ops = op_rows(events_of(profile), {})
                reason = "it had run for {:.1f} s and grown by {:,.0f} MB".format(seconds, growth / 1e6)
                self._pipe.send(trace={"calls": 1, "seconds": seconds, "ops": ops, "cut_short": reason})
            self._pipe.enter("done")
            os._exit(0)

        with profile:
            began, peak = perf_counter(), process.peak_memory()
            signal.signal(signal.SIGPROF, check)
            signal.siginterrupt(signal.SIGPROF, False)
            signal.setitimer(signal.ITIMER_PROF, 0.1, 0.1)
            try:
                seconds = self._run(calls)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        return events_of(profile), seconds
