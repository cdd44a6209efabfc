"""A sweep from the inside: one process sets up, times and tears down one benchmark after another."""

from typing import Any, Tuple

from ..channels import Instructions, Reporter
from ..messages import Ending, Order, Report
from . import loading
from .benchmarks import Benchmark, Skipped, Suite
from .placement import Placement
from .relays import run_relay
from .timing import Timer

# A benchmark whose first call takes this long gets no warm-up.
_LONG_CALL_SECONDS = 0.05


class Sweep:
    """Waits for an instruction before each benchmark. "Stop" ends a benchmark's turns, or else the sweep."""

    def __init__(self, order: Order, instructions: Instructions, reporter: Reporter) -> None:
        self._order, self._instructions, self._reporter = order, instructions, reporter
        self._placement = Placement()
        self._ending = Ending()

    def run(self, suite: Suite) -> None:
        for place, name in enumerate(self._order.benchmarks):
            if not self._instructions.next_turn():
                return
            self._reporter.send(Report(stage="setup"))
            self._ending = Ending(place=place)
            try:
                suite.run(name, self._measure)
            except Skipped as skipped:
                self._ending["skipped"] = skipped.reason
            except Exception as error:
                self._ending["error"] = loading.explain(error, "the benchmark")
            self._reporter.send(Report(ending=self._ending))
        self._instructions.next_turn()

    def _measure(self, benchmark: Benchmark) -> Tuple[Any, float]:
        self._reporter.send(Report(stage="first_call"))
        value, seconds = benchmark.call_first()
        if benchmark.figure:
            self._ending["figure"] = value
            return value, seconds
        timer = Timer(benchmark.call, self._reporter, benchmark.pauses_gc)
        self._placement.begin_turn(-1)
        if seconds < _LONG_CALL_SECONDS:
            timer.warm_up(is_brief=True)
        _, cpu = self._placement.end_turn()
        self._reporter.send_turn_end(0, cpu, 0)
        pace = timer.seconds_a_call if self._placement.was_solo else 0
        self._reporter.send(Report(relay_pace=pace or -1, batch=timer.batch))
        for turn in iter(self._instructions.next_turn, None):
            if turn.batons:
                self._reporter.send(Report(stage="sample"))
                self._reporter.send(Report(relayed=run_relay(timer, turn)))
                continue
            self._placement.begin_turn(turn.cpu)
            timer.sample(turn)
            self._reporter.send_turn_end(*self._placement.end_turn(), timer.untimed)
        return value, min(seconds, timer.fastest)
