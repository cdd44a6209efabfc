"""A trial from the inside: set up, call once, then time or profile, and say how the process stands."""

import faulthandler
import json
import os
import signal
import sys
import time
from typing import Any, Callable, Dict, Union

from .. import gpus, process
from ..inspection import steps as inspection
from ..pipe import Pipe
from ..usage import Meter
from . import loading, timing
from .digest import digest
from .lazy import Finisher


def main(order_descriptor: int, report_descriptor: int) -> None:
    with open(order_descriptor) as file:
        order = json.load(file)
    pipe = Pipe(report_descriptor)
    # A crash or a timeout then ends the output with the line that was running.
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    status = 0
    try:
        _measure(order, pipe)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if isinstance(leaving.code, str):
            os.write(2, leaving.code.encode(errors="replace") + b"\n")
    except BaseException as error:
        pipe.send(error=loading.explain(error))
        status = 1
    # Tearing down a framework takes long, and a thread that the workload left would never let the process end.
    os._exit(status)


def _measure(order: Dict[str, Any], pipe: Pipe) -> None:
    if order["profile"] == "ops":
        from ..profilers.onednn import ask_for_timestamps

        ask_for_timestamps()
    pipe.enter("setup")
    began = time.perf_counter()
    built = loading.set_up(order["path"], order["function"], order["params"])
    setup = timing.ended_at(None) - began
    if order["profile"] == "first_call":
        from ..profilers.first_call import sampled

        pipe.enter("first_call", path=process.search_path())
        pipe.enter("done", first_stacks=sampled(lambda: _call_first(built, pipe)))
        return
    pipe.enter("first_call", setup=setup)
    call = _call_first(built, pipe)

    timer = timing.Timer(call, pipe, order["brief"])
    seconds = 0.0 if order["once"] else timer.warm_up()
    if order["profile"] == "ops":
        from ..profilers.ops import trace_ops

        pipe.enter("trace")
        trace_ops(timer.run, order["profile_seconds"], pipe)
    elif order["profile"] in ("kernels", "nsys"):
        from ..profilers.kernels import run_for_nsys, trace_kernels

        pipe.enter("kernels")
        if order["profile"] == "nsys":
            run_for_nsys(timer.run, seconds, pipe)
        else:
            trace_kernels(timer.run, seconds, order, pipe)
    elif order["profile"] == "stacks":
        from ..profilers.stacks import keep_calling

        keep_calling(timer.run, seconds, order["stop_file"], pipe)
    else:
        meter, calls = Meter(), timer.calls
        timer.sample(seconds, most=1 if order["once"] else timing.SAMPLES)
        timer.sample_on(order["long_calls"], order["long_seconds"])
        pipe.enter("report")
        pipe.send(usage=dict(meter.read(), calls=timer.calls - calls))
    pipe.send(modules=process.modules() if order["map"] else [], search_path=process.search_path(), **gpus.state())
    pipe.enter("done", frameworks=[name for name in ["torch"] if name in sys.modules], **process.state())
    if order["map"]:
        inspection.report(pipe)


def _call_first(built: Union[loading.Call, Dict[str, loading.Call]], pipe: Pipe) -> Callable[[], Any]:
    """Reports the first call's time and value, and returns the callable for later calls."""
    phases = built if isinstance(built, dict) else {"": built}
    finishers = {name: Finisher(call, lambda: pipe.enter("finish")) for name, call in phases.items()}

    def joined(calls: Dict[str, loading.Call]) -> loading.Call:
        return timing.Phases(calls) if isinstance(built, dict) else calls[""]

    first = joined({name: finisher.first_call for name, finisher in finishers.items()})
    began = time.perf_counter()
    value = first()
    results = {key: result for each in finishers.values() for key, (_, result) in each.results.items()}
    ended = timing.ended_at([value, list(results.values())] if results else value)
    pipe.enter("report", first_call=ended - began - sum(each.own_seconds for each in finishers.values()))
    # Only the first call's value is comparable: a workload with state makes more calls on its faster side.
    if all(each.is_whole for each in finishers.values()):
        pipe.send(value=digest(value, results))
    for each in finishers.values():
        each.results.clear()
    return joined({name: finisher.later_calls() for name, finisher in finishers.items()})
