"""One host's work on a suite: lists it, sweeps the benchmarks that it gets, and confirms their gaps."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.suites.hosts import HostSuite, Line
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.engine.sweeps import SweepJobs
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.benchmarks import benchmark_plan
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.progress import Confirming, Sweeping
from fleet_coordinator.runs.suites.sharing import Sharing
from fleet_proto.benchmark_names import judged_series
from fleet_proto.series import PEAK_RSS

# Sweeps leave the rest of the budget to the confirmations, if there are any.
_SWEEPS_SHARE = 2 / 3
# Only this many of a host's largest regressions and improvements are profiled.
_PROFILED_REGRESSIONS, _PROFILED_IMPROVEMENTS = 50, 3


class SuiteWorker:
    def __init__(
        self,
        context: RunContext,
        agent: Agent,
        sharing: Sharing,
        plan_numbers: Iterator[int],
        reserved: Callable[[Agent, int], AbstractAsyncContextManager[None]],
    ) -> None:
        self._context, self._agent, self._sharing = context, agent, sharing
        self._plan_numbers, self._reserved = plan_numbers, reserved
        self._open: list[str] = []
        # The lines to confirm, by benchmark.
        self._suspects: dict[str, list[Line]] = {}
        self._claimed = self._sweeps = 0

    async def run(self, plan: PlanEvidence, earlier: list[PlanEvidence]) -> None:
        """Raises InputError if the suite has nothing to run."""
        self._jobs = SweepJobs(self._context, self._agent, plan)
        await self._jobs.list_benchmarks()
        self._suite = suite = HostSuite(plan, earlier)
        if refusal := suite.refusal():
            raise refusal
        if not any(suite.is_runnable(name) for name in suite.names):
            return  # Another host of a pool may have built all of its cells.
        try:
            self._take(self._sharing.join(suite))
            while True:
                await self._sweep()
                if await self._sharing.all_swept(suite):
                    family = self._sharing.family
                    await self._confirm(family)
                    if await self._sharing.all_done(suite, family):
                        return
        finally:
            self._sharing.leave(suite)

    def _take(self, names: list[str]) -> None:
        self._claimed += len(names)
        self._open += self._still_open(names)

    def _still_open(self, names: list[str], is_last: bool = False) -> list[str]:
        """Also notes the suspects among the names. With `is_last`, a ratio beyond the margin is suspicion enough."""
        still = []
        for name in names:
            lines = list(self._suite.lines(name))
            suspect = [x for x in lines if x.screening.state == "suspect" or (is_last and x.screening.leans)]
            if suspect:
                self._suspects[name] = suspect
                self._sharing.suspect(name, len(suspect))
            if any(line.screening.state == "open" for line in lines) and not is_last:
                still.append(name)
        self._sharing.screened += len(names) - len(still)
        return still

    def _next_window(self) -> list[str]:
        """Returns the open benchmarks, and new ones to fill the window. If time is short, the new ones go first."""
        suite, size = self._suite, self._sharing.window(self._suite)
        allowed = suite.budget_seconds * (_SWEEPS_SHARE if self._suspects else 1)
        is_behind = suite.spent_seconds > allowed * self._claimed / len(suite.names)
        window = [] if is_behind else self._open[:size]
        while len(window) < size and (new := self._sharing.claim(suite, size - len(window))):
            known = len(self._open)
            self._take(new)
            window += self._open[known:]
        # Every benchmark gets its first sweep, however small the budget.
        return window or (self._open[:size] if suite.spent_seconds < allowed else [])

    async def _sweep(self) -> None:
        suite = self._suite
        while window := self._next_window():
            self._context.progress.report(Sweeping(self._agent.name, self._sharing.screened, len(suite.names)))
            # Every other sweep runs backwards, so that no benchmark always follows the same others.
            self._sweeps += 1
            batches: dict[tuple[tuple[str, ...], str], list[str]] = {}
            for name in window if self._sweeps % 2 else reversed(window):
                # A process has only one peak of memory.
                alone = name if judged_series(name) == PEAK_RSS else ""
                for line in (line for line in suite.lines(name) if line.screening.state == "open"):
                    batches.setdefault((line.suite_cells, alone), []).append(name)
            for (cells, _), names in batches.items():
                await self._jobs.sweep(cells, names, max(map(suite.timeout_seconds, names)))
            closed = set(window).difference(self._still_open(window))
            self._open = [name for name in self._open if name not in closed]
        self._open = self._still_open(self._open, is_last=True)

    def _in_order(self) -> Iterator[tuple[str, bool]]:
        """Yields the suspects, the largest regression first and failures last, and whether to profile each."""

        def log_ratio(name: str) -> float:
            return max((math.log(line.screening.judgement.ratio or 1) for line in self._suspects[name]), key=abs)

        def is_slower(name: str) -> bool:
            return any((line.screening.judgement.ratio or 1) > 1 for line in self._suspects[name])

        by_size = sorted(self._suspects, key=lambda name: -abs(log_ratio(name)))
        for wanted, most in ((True, _PROFILED_REGRESSIONS), (False, _PROFILED_IMPROVEMENTS)):
            names = (name for name in by_size if is_slower(name) == wanted)
            yield from ((name, place < most) for place, name in enumerate(names))

    async def _confirm(self, family: int) -> None:
        suite, context = self._suite, self._context

        def within_budget(evidence: PlanEvidence) -> list[str]:
            # The first round tells a benchmark's own failure from one that another caused, so it is always run.
            has_failed = any(known.failed_trial for line in self._suspects[name] for known in line.cells)
            may_run = suite.spent_seconds < suite.budget_seconds or (has_failed and not evidence.rounds)
            return stopping.next_round(evidence) if may_run else []

        for place, (name, is_profiled) in enumerate(self._in_order(), 1):
            earlier = suite.own_plans.get(name)
            number = earlier.plan.number if earlier else next(self._plan_numbers)
            plan = benchmark_plan(suite, name, self._suspects[name], number, family)
            plan.measure.profile = plan.measure.profile and is_profiled
            plan.measure.earlier_seconds = earlier.plan.measure.earlier_seconds if earlier else 0
            context.recorder.plan(plan)
            suite.own_plans[name] = evidence = context.store.load_plan(context.recorder.run, number)
            is_owed = not stopping.next_round(evidence) and profiling.owed(evidence)
            if evidence.unfinished_jobs() or within_budget(evidence) or is_owed:
                context.progress.report(Confirming(self._agent.name, name, place, len(self._suspects)))
                async with self._reserved(self._agent, number):
                    await PlanRunner(context, self._agent, evidence, ship_tracers, within_budget).run()
