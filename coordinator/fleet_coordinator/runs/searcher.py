"""What `explain` and `bisect` share: they run one plan after another on a host, within a budget."""

import itertools
from collections.abc import Callable, Sequence

from fleet_coordinator.analysis import profiling
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.clients.runner import RunnerWithClients
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.progress import ProgressEvent
from fleet_coordinator.runs.driver import Driver
from fleet_proto.schema.records_pb2 import Cell, Experiment, Measure, Pair, Plan


def experiment_plan(number: int, cells: Sequence[Cell], experiment: Experiment, measure: Measure) -> Plan:
    """Returns the plan of one experiment. `cells` are the fast end, the slow end and the hybrid, in that order."""
    fast, slow, hybrid = cells
    plan = Plan(number=number, host=slow.host, cells={cell.id: cell for cell in cells}.values(), measure=measure)
    plan.measure.profile, plan.measure.rounds = False, 0
    plan.experiment.CopyFrom(experiment)
    plan.experiment.fast, plan.experiment.slow, plan.experiment.hybrid = fast.id, slow.id, hybrid.id
    plan.pairs.append(Pair(kind="variant", baseline=slow.id, candidate=hybrid.id, series=experiment.series))
    return plan


class Searcher(Driver):
    """Every host gets the whole budget, and gets it again on each resume."""

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._record = self._earlier.run
        self._plan_numbers = itertools.count(max((each.plan.number for each in self._earlier.all_plans), default=0) + 1)
        self._spent = dict.fromkeys(self._record.hosts, 0.0)

    def _has_budget(self, host: str) -> bool:
        return self._spent[host] < self._record.budget_seconds

    async def _measure(
        self, agent: Agent, number: int, next_round: Callable[[PlanEvidence], list[str]], announcement: ProgressEvent
    ) -> PlanEvidence:
        """Runs what is left of a stored plan. The caller has reserved the plan's number on the host."""
        plan = self._store.load_plan(self.id, number)
        start, before = self._spent[agent.name], plan.seconds

        def within_budget(evidence: PlanEvidence) -> list[str]:
            self._spent[agent.name] = start + max(0, evidence.seconds - before)
            return next_round(evidence) if self._has_budget(agent.name) else []

        if plan.unfinished_jobs() or next_round(plan) or plan.plan.measure.profile or profiling.owed(plan):
            self.context.progress.report(announcement)
            await self._runner(agent, plan, within_budget).run()
        return plan

    def _runner(self, agent: Agent, plan: PlanEvidence, next_round: Callable[[PlanEvidence], list[str]]) -> PlanRunner:
        return RunnerWithClients(self.context, agent, plan, ship_tracers, self._load_hosts, next_round)
