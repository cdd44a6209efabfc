"""Puts a trial's profiler around the steps of a workload. Each is imported late, so a timed trial loads none."""

import contextlib
import functools
import os
from typing import Any, Callable, ContextManager, Iterator

from .. import process
from ..channels import Instructions, Reporter
from ..messages import PHASE_PREFIX, SPANS_FILE, Order, Report, Turn
from .loading import Call
from .timing import Timer


class Profiling:
    def __init__(self, order: Order, instructions: Instructions, reporter: Reporter) -> None:
        self._order, self._instructions, self._reporter = order, instructions, reporter
        if order.mode == "ops":
            from ..profilers.onednn import ask_for_timestamps

            ask_for_timestamps()
        elif order.mode == "memory":
            from ..profilers import memory

            try:
                self._trace = memory.Trace(order, "peak")
            except Exception as error:
                reporter.send(memory.problem_of(error))
                os._exit(0)
        elif order.mode in ("stacks", "setup", "first_call"):
            from ..profilers.activity import Watch
            from ..profilers.own_stacks import observing

            self._watch, self._observe = Watch(), observing

    def around_setup(self) -> ContextManager[Any]:
        return self._observing("observed_setup") if self._order.profiles_setup else contextlib.ExitStack()

    def around_first_call(self) -> ContextManager[Any]:
        return self._observing("observed_first_call") if self._order.mode == "first_call" else contextlib.ExitStack()

    def _observing(self, field: str) -> ContextManager[None]:
        def send(observed: Any) -> None:
            self._reporter.send(Report(search_path=process.search_path(), **{field: observed}))

        return self._observe(self._watch, send)

    def take_turns(self, turns: Iterator[Turn], timer: Timer) -> None:
        order, reporter = self._order, self._reporter
        if order.mode == "stacks":
            from ..profilers.stacks import Calls, call_while_sampled

            run = _noting_spans(timer, os.path.join(order.folder, SPANS_FILE)) if timer.watch else timer.run
            calls = Calls(run, lambda: timer.seconds_a_call, functools.partial(_run_counted, timer))
            call_while_sampled(turns, calls, self._instructions, reporter, self._watch)
            return
        for _ in turns:
            if order.mode == "memory":
                from ..profilers.memory import trace_growth

                reporter.send(Report(peak_allocations=self._trace.peak(), search_path=process.search_path()))
                trace_growth(order, timer.run, timer.seconds_a_call, reporter)
            elif order.mode == "ops":
                from ..profilers.ops import trace_ops

                reporter.send(Report(stage="trace"))
                trace_ops(timer.run, order.profile_seconds, reporter)
            else:
                from ..profilers.kernels import run_for_nsys, trace_kernels

                reporter.send(Report(stage="kernels"))
                if order.mode == "nsys":
                    run_for_nsys(timer.run, timer.seconds_a_call, reporter)
                else:
                    trace_kernels(timer.run, timer.seconds_a_call, order, reporter)


def _noting_spans(timer: Timer, path: str) -> Callable[[int], float]:
    """Returns a `run` that also notes when the timed calls ran, so that perf's samples of the rest can be dropped."""
    from array import array

    def run(calls: int) -> float:
        assert timer.watch
        timer.watch.spans = spans = array("d")
        seconds = timer.run(calls)
        with open(path, "ab") as file:
            spans.tofile(file)
        return seconds

    return run


def _run_counted(timer: Timer, counter: Any, calls: int) -> float:
    if not timer.watch:
        return float(counter.runcall(timer.run, calls))
    timer.watch.counter = counter
    try:
        return timer.run(calls)
    finally:
        timer.watch.counter = None


def named_phase(name: str, call: Call) -> Call:
    """Returns the call inside a frame whose file's name tells the phase, for a sampler to see."""
    # py-spy's format has no escapes, so the name is written in hexadecimal.
    file = f"{PHASE_PREFIX}{name.encode(errors='replace').hex()}>"
    return eval(compile("lambda: call()", file, "eval"), {"call": call})  # type: ignore[no-any-return]
