"""A kernel trace from torch's profiler, or the range in which nsys takes one."""

import os
import sys
from typing import Any, Callable, Dict, Optional

from .. import gpus, process
from ..pipe import Pipe
from . import ops

# The same as in fleet_proto, which the probe cannot import.
CALL_MARK = "fleet call"
_TOO_OLD = "torch has a profiler for kernels only from 1.8.1 on"
_TAKEN = "the job runs torch's profiler itself; bring its own traces back with `collect`"
_TRACE_SECONDS = 2.0
_FEWEST_CALLS, _MOST_CALLS = 3, 10
_LONGEST_SECONDS = 20
_MOST_GROWTH_BYTES = 512 * 1024 * 1024


def _calls(seconds_a_call: float) -> int:
    fewest = _FEWEST_CALLS if _FEWEST_CALLS * seconds_a_call < _LONGEST_SECONDS / 2 else 1
    return max(fewest, min(_MOST_CALLS, int(_TRACE_SECONDS / seconds_a_call)))


def _is_profiling() -> Optional[bool]:
    ask = getattr(sys.modules["torch"].autograd, "_profiler_enabled", None)
    return bool(ask()) if ask else None


class Tracer:
    """It starts at once, or has a problem. It runs inside the job, so it raises nothing."""

    def __init__(self) -> None:
        profiler = getattr(sys.modules.get("torch"), "profiler", None)
        self.problem = ""
        if profiler is None or not hasattr(profiler, "ProfilerActivity"):
            self.problem = _TOO_OLD
        elif _is_profiling():
            self.problem = _TAKEN
        else:
            try:
                activities = [profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.CUDA]
                self._profile = profiler.profile(activities=activities, record_shapes=True)
                self._profile.__enter__()
            except Exception as error:
                self.problem = "torch's profiler did not start: {}".format(error)

    def bound(self, most_seconds: float, on_excess: Callable[[str], None]) -> None:
        ops.bound(min(most_seconds, _LONGEST_SECONDS), process.peak_memory() + _MOST_GROWTH_BYTES, on_excess)

    def save(self, folder: str) -> Dict[str, Any]:
        """Its path, or a problem."""
        ops.unbound()
        # The job's own profiler has ended this one, and ending it again would crash.
        if _is_profiling() is False:
            return {"problem": _TAKEN}
        for wait in gpus.waits():
            wait()
        self._profile.__exit__(None, None, None)
        path = "{}/{}.kernels.json".format(folder, os.getpid())
        self._profile.export_chrome_trace(path)
        return {"path": path}


def trace_kernels(run: Callable[[int], Any], seconds_a_call: float, order: Any, pipe: Pipe) -> None:
    tracer, calls, done = Tracer(), _calls(seconds_a_call), 0
    if tracer.problem:
        pipe.send(kernels={"problem": tracer.problem})
        return

    def give_up(reason: str) -> None:
        pipe.enter("done", kernels=dict(tracer.save(order["scratch"]), calls=done))
        os._exit(0)

    # The first call under the profiler also starts CUPTI, and so gets no mark.
    run(1 if calls > 1 else 0)
    tracer.bound(order["profile_seconds"], give_up)
    while done < calls:
        with sys.modules["torch"].autograd.profiler.record_function(CALL_MARK):
            run(1)
        done += 1
    pipe.send(kernels=dict(tracer.save(order["scratch"]), calls=done))


def run_for_nsys(run: Callable[[int], Any], seconds_a_call: float, pipe: Pipe) -> None:
    """nsys records from the one call of the driver to the other, and may then end the process."""
    driver, calls = gpus.Driver.loaded(), _calls(seconds_a_call)
    if driver:
        driver.library.cuProfilerStart()
        run(calls)
        pipe.enter("done", kernels={"calls": calls})
        driver.library.cuProfilerStop()
