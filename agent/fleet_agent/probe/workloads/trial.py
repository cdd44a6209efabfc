"""A workload's trial from the inside: set up, make the first call, take turns until told to stop, and report."""

import contextlib
import faulthandler
import importlib
import os
import resource
import signal
import sys
import time
from typing import TYPE_CHECKING, Any, ContextManager, Dict, Iterator, Set, Tuple, Union

from .. import gpus, process
from ..channels import Instructions, Reporter, read_order
from ..inspection.steps import inspect_process
from ..messages import Order, Report, Turn
from ..usage import Meter, from_rusage
from . import loading, timing
from .digest import digest
from .growth import Growth
from .lazy import Finisher
from .loading import Call
from .placement import Placement
from .profiling import Profiling, named_phase
from .read_files import noting_reads

if TYPE_CHECKING:
    from .benchmarks import Benchmark, Suite


def main(order_file: int, instruction_pipe: int, report_pipe: int, prompt_pipe: int) -> None:
    order, reporter = read_order(order_file), Reporter(report_pipe)
    # After a crash or a timeout, the output then ends with the line that was running.
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    status = 0
    try:
        _run(order, Instructions(instruction_pipe, prompt_pipe), reporter)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if isinstance(leaving.code, str):
            os.write(2, leaving.code.encode(errors="replace") + b"\n")
    except BaseException as error:
        reporter.send(Report(error=loading.explain(error, "the benchmark" if order.framework else "the workload")))
        status = 1
    # Tearing down a framework takes long, and a thread that the workload left would never let the process end.
    os._exit(status)


def _run(order: Order, instructions: Instructions, reporter: Reporter) -> None:
    trial = _Trial(order, instructions, reporter)
    if order.waits_at_start:
        reporter.send(Report(pid=os.getpid()))
        instructions.next_turn()
    reporter.send(Report(stage="setup"))
    with trial.setting_up():
        if order.framework:
            # The frameworks are imported only now, since that is a part of the set-up.
            adapter = importlib.import_module(f".{order.framework}_suites", __package__)
            adapter.open_suite(order, trial.work_on_suite)
        else:
            trial.measure_workload(loading.set_up(order.path, order.function, order.params))
    if order.mode in ("setup", "first_call", "sweep"):
        reporter.send(Report(stage="done"))
    else:
        trial.report()


class _Trial:
    def __init__(self, order: Order, instructions: Instructions, reporter: Reporter) -> None:
        self._order, self._instructions, self._reporter = order, instructions, reporter
        # The CPUs are read before the workload can pin this thread to fewer.
        self._meter = Meter(
            process.allowed_cpus(),
            lambda: [os.getpid()],
            lambda: from_rusage(resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()),
        )
        self._profiling = Profiling(order, instructions, reporter)
        self._setup = contextlib.ExitStack()

    def setting_up(self) -> ContextManager[Any]:
        """The set-up ends with the block, or earlier when measuring begins."""
        self._setup.enter_context(self._profiling.around_setup())
        self._began = time.perf_counter()
        return self._setup

    def work_on_suite(self, suite: "Suite") -> None:
        if self._order.mode == "list":
            self._reporter.send(Report(listed=suite.list()))
        elif self._order.mode == "sweep":
            from .sweeps import Sweep

            Sweep(self._order, self._instructions, self._reporter).run(suite)
        else:
            suite.run(self._order.benchmarks[0], self._measure_benchmark)

    def measure_workload(self, built: Union[Call, Dict[str, Call]]) -> None:
        self._end_setup()
        if self._order.mode != "setup":
            with self._first_call():
                call = _call_first(built, self._reporter, names_phases=self._order.mode == "stacks")
            self._take_turns(timing.Timer(call, self._reporter))

    def _measure_benchmark(self, benchmark: "Benchmark") -> Tuple[Any, float]:
        self._end_setup()
        with self._first_call():
            value, seconds = benchmark.call_first()
        self._reporter.send(Report(stage="report", first_call=seconds))
        self._reporter.send(Report(figure=value) if benchmark.figure else Report(value=digest(value, {})))
        if benchmark.figure and self._order.mode == "time":
            # The figure is that of the first call, so no other call is needed.
            for _ in iter(self._instructions.next_turn, None):
                self._reporter.send_sample(seconds, {})
        elif self._order.mode != "setup":
            timer = timing.Timer(benchmark.call, self._reporter, benchmark.pauses_gc)
            self._take_turns(timer)
            seconds = min(seconds, timer.fastest)
        self._reporter.send(Report(stage="report"))
        return value, seconds

    def _end_setup(self) -> None:
        seconds = timing.finished_at(None) - self._began
        self._setup.close()
        if self._order.waits_after_setup:
            self._instructions.next_turn()
        if self._order.mode != "setup":
            self._reporter.send(Report(stage="first_call", setup=seconds))

    @contextlib.contextmanager
    def _first_call(self) -> Iterator[None]:
        order = self._order
        files: Set[str] = set()
        notes_reads = order.waits_at_start and order.maps_process
        with noting_reads(files if notes_reads else None), self._profiling.around_first_call():
            yield
        if order.waits_at_start:
            self._reporter.send(Report(python_threads=len(sys._current_frames()), files=sorted(files)))

    def _take_turns(self, timer: timing.Timer) -> None:
        turns = _warmed_turns(timer, self._instructions)
        if self._order.mode == "time":
            _time(turns, self._order, timer, self._meter, self._reporter)
        elif self._order.mode != "first_call":
            self._profiling.take_turns(turns, timer)

    def report(self) -> None:
        modules = process.modules() if self._order.maps_process else []
        self._reporter.send(Report(usage=self._meter.usage(), modules=modules, search_path=process.search_path()))
        self._reporter.send(gpus.state())
        self._reporter.send(process.state()._replace(stage="done"))
        if self._order.maps_process:
            inspect_process(self._reporter)


def _warmed_turns(timer: timing.Timer, instructions: Instructions) -> Iterator[Turn]:
    """Yields the turns that ask for samples, and runs the warm-up at the start of the first turn of any kind."""
    for turn in iter(instructions.next_turn, None):
        if not (timer.seconds_a_call or turn.skips_warm_up):
            timer.warm_up()
        if turn.fewest_samples:
            yield turn


def _time(turns: Iterator[Turn], order: Order, timer: timing.Timer, meter: Meter, reporter: Reporter) -> None:
    placement, calls_before, growth = Placement(), 0, None
    for turn in turns:
        if growth:
            meter.resume()
        else:
            calls_before, growth = timer.calls, Growth(timer)
            meter.start()
        placement.begin_turn(turn.cpu)
        timer.sample(turn)
        reporter.send_turn_end(*placement.end_turn(), timer.untimed)
        meter.pause()
    if growth:
        meter.resume()
        meter.stop(timer.calls - calls_before)
        reporter.send(growth.report(order.checks_growth))


def _call_first(built: Union[Call, Dict[str, Call]], reporter: Reporter, names_phases: bool) -> Call:
    """Reports the first call's time and value, and returns the callable for later calls."""
    phases = built if isinstance(built, dict) else {"": built}
    finishers = {name: Finisher(call, lambda: reporter.send(Report(stage="finish"))) for name, call in phases.items()}

    def joined(calls: Dict[str, Call]) -> Call:
        return timing.Phases(calls) if isinstance(built, dict) else calls[""]

    first = joined({name: finisher.first_call for name, finisher in finishers.items()})
    began = time.perf_counter()
    value = first()
    results = {key: result for each in finishers.values() for key, (_, result) in each.results.items()}
    ended = timing.finished_at([value, list(results.values())] if results else value)
    overhead = sum(each.own_seconds for each in finishers.values())
    reporter.send(Report(stage="report", first_call=ended - began - overhead))
    # Only the first call's value is comparable: a workload with state makes more calls on its faster side.
    if all(each.is_whole for each in finishers.values()):
        reporter.send(Report(value=digest(value, results)))
    for each in finishers.values():
        each.results.clear()
    later = {name: finisher.later_calls() for name, finisher in finishers.items()}
    return joined({name: named_phase(name, call) if name and names_phases else call for name, call in later.items()})
