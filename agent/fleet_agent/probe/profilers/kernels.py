"""Traces GPU kernels with torch's profiler, or marks the calls that nsys is to trace."""

import os
import sys
from typing import Any, Callable, Optional

from .. import gpus, process
from ..channels import Reporter
from ..messages import KernelTrace, Order, Report
from . import ops

# The same as in fleet_proto, which the probe cannot import.
CALL_MARK = "fleet call"
_TOO_OLD = "torch has a profiler for kernels only from 1.8.1 on"
_ALREADY_PROFILING = "the job runs torch's profiler itself; bring its own traces back with `collect`"
_TRACE_SECONDS = 2.0
_FEWEST_CALLS, _MOST_CALLS = 3, 10
_LONGEST_SECONDS = 20
_MOST_GROWTH_BYTES = 512 * 1024 * 1024


def _calls_to_trace(seconds_a_call: float) -> int:
    fewest = _FEWEST_CALLS if _FEWEST_CALLS * seconds_a_call < _LONGEST_SECONDS / 2 else 1
    return max(fewest, min(_MOST_CALLS, int(_TRACE_SECONDS / seconds_a_call)))


def _is_profiling() -> Optional[bool]:
    ask = getattr(sys.modules["torch"].autograd, "_profiler_enabled", None)
    return bool(ask()) if ask else None


class Tracer:
    """Starts torch's profiler, or sets `problem` to the reason why not. An exception would break the user's job."""

    def __init__(self) -> None:
        profiler = getattr(sys.modules.get("torch"), "profiler", None)
        self.problem = ""
        if profiler is None or not hasattr(profiler, "ProfilerActivity"):
            self.problem = _TOO_OLD
        elif _is_profiling():
            self.problem = _ALREADY_PROFILING
        else:
            try:
                activities = [profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.CUDA]
                self._profile = profiler.profile(activities=activities, record_shapes=True)
                self._profile.__enter__()
            except Exception as error:
                self.problem = "torch's profiler did not start: {}".format(error)

    def set_limits(self, most_seconds: float, on_excess: Callable[[str], None]) -> None:
        ops.set_limits(min(most_seconds, _LONGEST_SECONDS), process.peak_memory() + _MOST_GROWTH_BYTES, on_excess)

    def save(self, folder: str, details: KernelTrace) -> KernelTrace:
        """Ends the trace, and returns `details` together with the trace's path or a problem."""
        ops.clear_limits()
        # The job's own profiler has already ended this trace, and ending it again would crash.
        if _is_profiling() is False:
            return {**details, "problem": _ALREADY_PROFILING}
        for wait in gpus.waits():
            wait()
        self._profile.__exit__(None, None, None)
        path = f"{folder}/{os.getpid()}.kernels.json"
        self._profile.export_chrome_trace(path)
        return {**details, "path": path}


def trace_kernels(run: Callable[[int], Any], seconds_a_call: float, order: Order, reporter: Reporter) -> None:
    tracer, calls, done = Tracer(), _calls_to_trace(seconds_a_call), 0
    if tracer.problem:
        reporter.send(Report(kernels=KernelTrace(problem=tracer.problem)))
        return

    def give_up(reason: str) -> None:
        reporter.send(Report(stage="done", kernels=tracer.save(order.folder, KernelTrace(calls=done))))
        os._exit(0)

    # The first call under the profiler also starts CUPTI, and so gets no mark.
    run(1 if calls > 1 else 0)
    tracer.set_limits(order.profile_seconds, give_up)
    while done < calls:
        with sys.modules["torch"].autograd.profiler.record_function(CALL_MARK):
            run(1)
        done += 1
    reporter.send(Report(kernels=tracer.save(order.folder, KernelTrace(calls=done))))


def run_for_nsys(run: Callable[[int], Any], seconds_a_call: float, reporter: Reporter) -> None:
    """nsys records between cuProfilerStart and cuProfilerStop, and may end the process at the stop."""
    driver, calls = gpus.Driver.loaded(), _calls_to_trace(seconds_a_call)
    if driver:
        driver.library.cuProfilerStart()
        run(calls)
        reporter.send(Report(stage="done", kernels=KernelTrace(calls=calls)))
        driver.library.cuProfilerStop()
