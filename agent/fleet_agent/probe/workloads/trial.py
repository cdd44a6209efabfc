"""A workload's trial from the inside: set up, make the first call, take turns until told to stop, and report."""

import faulthandler
import os
import resource
import signal
import sys
import time
from typing import Dict, Iterator, Set, Union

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
        reporter.send(Report(error=loading.explain(error)))
        status = 1
    # Tearing down a framework takes long, and a thread that the workload left would never let the process end.
    os._exit(status)


def _run(order: Order, instructions: Instructions, reporter: Reporter) -> None:
    # The CPUs are read before the workload can pin this thread to fewer.
    meter = Meter(
        process.allowed_cpus(),
        lambda: [os.getpid()],
        lambda: from_rusage(resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()),
    )
    profiling = Profiling(order, instructions, reporter)
    if order.waits_at_start:
        reporter.send(Report(pid=os.getpid()))
        instructions.next_turn()
    reporter.send(Report(stage="setup"))
    with profiling.around_setup():
        began = time.perf_counter()
        built = loading.set_up(order.path, order.function, order.params)
        setup = timing.finished_at(None) - began
    if order.waits_after_setup:
        instructions.next_turn()
    if order.mode == "setup":
        reporter.send(Report(stage="done"))
        return
    reporter.send(Report(stage="first_call", setup=setup))
    files: Set[str] = set()
    with noting_reads(files if order.waits_at_start and order.maps_process else None), profiling.around_first_call():
        timer = timing.Timer(_call_first(built, reporter, names_phases=order.mode == "stacks"), reporter)
    if order.mode == "first_call":
        reporter.send(Report(stage="done"))
        return
    if order.waits_at_start:
        reporter.send(Report(python_threads=len(sys._current_frames()), files=sorted(files)))

    turns = _warmed_turns(timer, instructions)
    if order.mode == "time":
        _time(turns, order, timer, meter, reporter)
    else:
        profiling.take_turns(turns, timer)

    modules = process.modules() if order.maps_process else []
    reporter.send(Report(usage=meter.usage(), modules=modules, search_path=process.search_path()))
    reporter.send(gpus.state())
    reporter.send(process.state()._replace(stage="done"))
    if order.maps_process:
        inspect_process(reporter)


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
        reporter.send_turn_end(*placement.end_turn())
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
