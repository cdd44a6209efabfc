"""Traces ops with torch's own profiler, within limits of time and memory."""

import inspect
import os
import signal
import sys
from time import perf_counter
from typing import Any, Callable, List, Tuple

from .. import process
from ..channels import Reporter
from ..messages import OpTrace, Report
from . import onednn
from .op_events import Event, events_of, find_kernels, op_rows

_TRACE_SECONDS = 2.0
_MOST_CALLS = 20
_MOST_EVENTS = 100000
# The memory that recording may add. It is small because ending a trace takes about ten times as much.
_MOST_GROWTH_BYTES = 64 * 1024 * 1024


def trace_ops(run: Callable[[int], float], most_seconds: float, reporter: Reporter) -> None:
    """Traces and reports one call, and then several. The first trace is thus kept even if the second fails."""

    def trace(calls: int, reports_part: bool) -> Tuple[List[Event], float]:
        def give_up(reason: str) -> None:
            if reports_part:
                reporter.send(Report(ops=end_trace(profile, perf_counter() - began, reason)))
            reporter.send(Report(stage="done"))
            os._exit(0)

        profile = new_profile()
        with profile:
            began = perf_counter()
            set_limits(most_seconds, memory_limit(process.peak_memory()), give_up)
            try:
                seconds = run(calls)
            finally:
                clear_limits()
        return events_of(profile), seconds

    with onednn.recording_kernels() as ran:
        events, seconds = trace(1, reports_part=True)
    kernels = find_kernels(events, ran)
    reporter.send(Report(ops=OpTrace(calls=1, seconds=seconds, ops=op_rows(events, kernels), cut_short="")))

    calls = min(_MOST_CALLS, int(_TRACE_SECONDS / seconds), _MOST_EVENTS // max(1, len(events)))
    if calls:
        events, seconds = trace(calls, reports_part=False)
        reporter.send(Report(ops=OpTrace(calls=calls, seconds=seconds, ops=op_rows(events, kernels), cut_short="")))


def new_profile() -> Any:
    profiler = sys.modules["torch"].autograd.profiler.profile
    return profiler(record_shapes=True) if "record_shapes" in inspect.signature(profiler).parameters else profiler()


def end_trace(profile: Any, seconds: float, cut_short: str) -> OpTrace:
    profile.__exit__(None, None, None)
    return OpTrace(calls=1, seconds=seconds, ops=op_rows(events_of(profile), {}), cut_short=cut_short)


def set_limits(most_seconds: float, most_bytes: float, on_excess: Callable[[str], None]) -> None:
    """Checks the limits in a signal handler, because torch's profiler can be stopped only from its own thread."""
    began, peak = perf_counter(), process.peak_memory()

    def check(*_: Any) -> None:
        seconds, memory = perf_counter() - began, process.peak_memory()
        if seconds >= most_seconds or memory >= most_bytes:
            clear_limits()
            on_excess(f"it had run for {seconds:.1f} s and grown by {(memory - peak) / 1e6:,.0f} MB")

    signal.signal(signal.SIGPROF, check)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, 0.1, 0.1)


def clear_limits() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)


def memory_limit(peak_without_profiler: float) -> float:
    return 1.2 * peak_without_profiler + _MOST_GROWTH_BYTES
