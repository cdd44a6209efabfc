"""One host's work on a suite: lists it, sweeps the benchmarks that it gets, and confirms their gaps."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.suites.hosts import HostSuite
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.engine.sweeps import SweepJobs
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.benchmarks import benchmark_plan
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.progress import Confirming, Sweeping
from fleet_coordinator.runs.suites.sharing import Confirmation, Sharing
from fleet_coordinator.runs.suites.suspects import has_failed
from fleet_proto.benchmark_names import judged_series
from fleet_proto.series import PEAK_RSS

# Sweeps leave the rest of the budget to the confirmations, if there are any.
_SWEEPS_SHARE = 2 / 3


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
        self._has_suspects = False
        self._claimed = self._sweeps = 0

    async def run(self, plan: PlanEvidence, earlier: list[PlanEvidence]) -> None:
        """Raises InputError if the suite has nothing to run."""
        self._jobs = SweepJobs(self._context, self._agent, plan)
        await self._jobs.list_benchmarks()
        self._suite = suite = HostSuite(plan, earlier)
        try:
            if refusal := suite.refusal():
                raise refusal
            if (begun := await self._sharing.join(suite)) is None:
                return
            self._take(begun)
            await self._sweep()
            # A scheduler's allocation costs something while it is idle.
            while work := await self._sharing.next_work(suite, may_leave=bool(self._agent.host.via)):
                await (self._confirm(work) if isinstance(work, Confirmation) else self._sweep())
        finally:
            self._sharing.leave(suite.host)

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
                self._has_suspects = True
                self._sharing.suspect(self._suite, name, suspect)
            if any(line.screening.state == "open" for line in lines) and not is_last:
                still.append(name)
            else:
                self._sharing.swept(name)
        return still

    def _next_window(self) -> list[str]:
        """Returns the open benchmarks, and new ones to fill the window. If time is short, the new ones go first."""
        suite, size = self._suite, self._sharing.window(self._suite)
        allowed = suite.budget_seconds * (_SWEEPS_SHARE if self._has_suspects else 1)
        is_behind = suite.spent_seconds > allowed * self._claimed / (self._claimed + self._sharing.unswept_share or 1)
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
            self._context.progress.report(Sweeping(self._agent.name, self._sharing.screened(suite), len(suite.names)))
            # Every other sweep runs backwards, so that no benchmark always follows the same others.
            self._sweeps += 1
            batches: dict[tuple[tuple[str, ...], float, str], list[str]] = {}
            for name in window if self._sweeps % 2 else reversed(window):
                # A process has only one timeout, and one peak of memory.
                alone = name if judged_series(name) == PEAK_RSS else ""
                for line in (line for line in suite.lines(name) if line.screening.state == "open"):
                    batches.setdefault((line.suite_cells, suite.timeout_seconds(name), alone), []).append(name)
            for (cells, timeout, _), names in batches.items():
                await self._jobs.sweep(cells, names, timeout)
            closed = set(window).difference(self._still_open(window))
            self._open = [name for name in self._open if name not in closed]
        self._open = self._still_open(self._open, is_last=True)

    async def _confirm(self, work: Confirmation) -> None:
        try:
            evidence = self._plan_for(work)

            def within_budget(evidence: PlanEvidence) -> list[str]:
                # The first round tells a benchmark's own failure from one that another caused, so it is always run.
                is_owed = has_failed(work.suspect.lines) and not evidence.rounds
                may_run = is_owed or self._suite.spent_seconds < self._suite.budget_seconds
                return stopping.next_round(evidence) if may_run else []

            owes_profiles = not stopping.next_round(evidence) and profiling.owed(evidence)
            if evidence.unfinished_jobs() or within_budget(evidence) or owes_profiles:
                self._context.progress.report(Confirming(self._agent.name, work.suspect.name, work.number, work.total))
                async with self._reserved(self._agent, evidence.plan.number):
                    await PlanRunner(self._context, self._agent, evidence, ship_tracers, within_budget).run()
        finally:
            self._sharing.confirmed(work.suspect)

    def _plan_for(self, work: Confirmation) -> PlanEvidence:
        """Stores the benchmark's own plan on this host, and returns it with whatever it has measured before."""
        suite, context, name = self._suite, self._context, work.suspect.name
        earlier = suite.own_plans.get(name)
        number = earlier.plan.number if earlier else next(self._plan_numbers)
        plan = benchmark_plan(suite, name, work.suspect.lines, number, work.family)
        if plan.cells[0].host != suite.host:
            # Only the other host's sweeps say how long the benchmark takes.
            timeout = plan.measure.timeout_seconds
            plan = benchmark_plan(suite, name, list(suite.lines(name)), number, work.family)
            plan.measure.timeout_seconds = timeout
        plan.measure.profile = plan.measure.profile and work.is_profiled
        if earlier:
            plan.measure.profile = plan.measure.profile or earlier.plan.measure.profile
            plan.measure.earlier_seconds = earlier.plan.measure.earlier_seconds
            plan.measure.timeout_seconds = max(plan.measure.timeout_seconds, earlier.plan.measure.timeout_seconds)
        context.recorder.plan(plan)
        suite.own_plans[name] = context.store.load_plan(context.recorder.run, number)
        return suite.own_plans[name]
