"""A trial from the inside: set up, call once, then time or profile, and say how the process stands."""

import faulthandler
import json
import os
import signal
import sys
import time
from typing import Any, Dict

from . import gpus, inspection, process, timing, workload
from .digest import digest
from .pipe import Pipe
from .usage import Meter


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
        pipe.send(error=workload.explain(error))
        status = 1
    # Tearing down a framework takes long, and a thread that the workload left would never let the process end.
    os._exit(status)


def _measure(order: Dict[str, Any], pipe: Pipe) -> None:
    if order["profile"] == "ops":
        from .onednn import ask_for_timestamps

        ask_for_timestamps()
    pipe.enter("setup")
    began = time.perf_counter()
    built = workload.set_up(order["path"], order["function"], order["params"])
    call = timing.Phases(built) if isinstance(built, dict) else built
    pipe.enter("first_call", setup=timing.ended_at(None) - began)

    began = time.perf_counter()
    value = call()
    pipe.enter("report", first_call=timing.ended_at(value) - began)
    for returned in value.values() if isinstance(call, timing.Phases) else [value]:
        workload.check_returned(returned)
    # Only the first call's value is comparable: a workload with state makes more calls on its faster side.
    pipe.send(value=digest(value))
    value = returned = None

    timer = timing.Timer(call, pipe, order["brief"])
    seconds = 0.0 if order["once"] else timer.warm_up()
    if order["profile"] == "ops":
        from .ops import trace_ops

        pipe.enter("trace")
        trace_ops(timer.run, order["profile_seconds"], pipe)
    elif order["profile"] in ("kernels", "nsys"):
        from .kernels import run_for_nsys, trace_kernels

        pipe.enter("kernels")
        if order["profile"] == "nsys":
            run_for_nsys(timer.run, seconds, pipe)
        else:
            trace_kernels(timer.run, seconds, order, pipe)
    elif order["profile"] == "stacks":
        from .loop import keep_calling

        keep_calling(timer.run, seconds, order["stop_file"], pipe)
    else:
        meter, calls = Meter(), timer.calls
        timer.sample(seconds, most=1 if order["once"] else timing.SAMPLES)
        pipe.send(usage=dict(meter.read(), calls=timer.calls - calls))
    pipe.send(shadowing=workload.shadowing(order["workspace"]), **gpus.state())
    pipe.enter("done", frameworks=[name for name in ["torch"] if name in sys.modules], **process.state())
    if order["map"]:
        inspection.report(pipe)
