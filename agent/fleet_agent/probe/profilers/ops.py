"""An op trace from torch's own profiler, covering warm calls only, and bounded in time and memory."""

import inspect
import os
import signal
import sys
from time import perf_counter
from typing import Any, Callable, List, Tuple

from .. import process
from ..pipe import Pipe
from . import onednn
from .op_events import Event, events_of, find_kernels, op_rows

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


def new_profile() -> Any:
    profiler = sys.modules["torch"].autograd.profiler.profile
    return profiler(record_shapes=True) if "record_shapes" in inspect.signature(profiler).parameters else profiler()


def bound(most_seconds: float, most_bytes: float, on_excess: Callable[[str], None]) -> None:
    """The profiler can only be stopped from its own thread, so a signal's handler keeps it within its bounds."""
    began, peak = perf_counter(), process.peak_memory()

    def check(*_: Any) -> None:
        seconds, memory = perf_counter() - began, process.peak_memory()
        if seconds >= most_seconds or memory >= most_bytes:
            unbound()
            on_excess("it had run for {:.1f} s and grown by {:,.0f} MB".format(seconds, (memory - peak) / 1e6))

    signal.signal(signal.SIGPROF, check)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, 0.1, 0.1)


def unbound() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)


def most_bytes(peak: float) -> float:
    return 1.2 * peak + MOST_GROWTH_BYTES


class _Tracer:
    def __init__(self, run: Callable[[int], float], most_seconds: float, pipe: Pipe) -> None:
        self._run = run
        self._most_seconds = most_seconds
        self._pipe = pipe

    def trace(self, calls: int, may_send: bool) -> Tuple[List[Event], float]:
        def give_up(reason: str) -> None:
            if may_send:
                seconds = perf_counter() - began
                profile.__exit__(None, None, None)
                ops = op_rows(events_of(profile), {})
                self._pipe.send(trace={"calls": 1, "seconds": seconds, "ops": ops, "cut_short": reason})
            self._pipe.enter("done")
            os._exit(0)

        profile = new_profile()
        with profile:
            began = perf_counter()
            bound(self._most_seconds, most_bytes(process.peak_memory()), give_up)
            try:
                seconds = self._run(calls)
            finally:
                unbound()
        return events_of(profile), seconds
