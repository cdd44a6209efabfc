"""`fleet explain` for a run with groups: pairs their members anew, and makes each hybrid for every member."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.search import Step
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.groups.lockstep import GroupRunner
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.evidence.members import by_leader
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent, check_same_machine
from fleet_coordinator.hosts.groups import connected_members, naming
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.runs.explain.explainer import Explainer, InquiryState, Inside
from fleet_coordinator.runs.explain.hybrids import Hybrids
from fleet_coordinator.runs.groups.pairer import Pairer
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Welcome
from fleet_proto.schema.records_pb2 import Membership, SavedHost


def make_explainer(context: RunContext) -> Explainer:
    has_groups = context.store.record(context.recorder.run).host_groups
    return GroupExplainer(context) if has_groups else Explainer(context)


class GroupExplainer(Explainer):
    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._groups = {group.name: group for group in self._record.host_groups}
        # For each group: its members' plans in the explained run, and their agents while it tries hybrids.
        self._teams = {team[0].plan.membership.group_name: team for team in by_leader(self._explained.member_plans)}
        self._agents: dict[str, list[Agent]] = {}

    def _status(self, evidence: RunEvidence) -> str:
        status = super()._status(evidence)
        is_unfinished = any(search.status == "unfinished" for search in Explanation(evidence).member_searches)
        return "interrupted" if status == "complete" and is_unfinished else status

    async def _work_on(self, host: SavedHost) -> None:
        for search in Explanation(self._earlier).member_searches:
            if search.groups[0] == host.name and search.status == "unfinished":
                async with contextlib.AsyncExitStack() as stack:
                    groups = {name: await stack.enter_async_context(self._members(name)) for name in search.groups}
                    agents = {each.member: groups[each.group_name][each.member] for each in search.record.candidates}
                    pairer = Pairer(self.context, self._explained, search.record, agents, self._plan_numbers)
                    await pairer.run(self._record.budget_seconds)
        await super()._work_on(host)

    @contextlib.asynccontextmanager
    async def _members(self, group: str) -> AsyncIterator[dict[str, Agent]]:
        """Connects to the very machines of the explained run. Each keeps all its plans under one reservation."""
        names = [plan.plan.membership.member for plan in self._teams[group]]
        async with contextlib.AsyncExitStack() as stack:
            members = connected_members(self.context, self.connect, self._groups[group], names)
            agents = await stack.enter_async_context(members)
            for rank, name in enumerate(names):
                with naming(name, rank):
                    check_same_machine(self._explained.member_facts(group, name), agents[name].welcome.facts)
                await stack.enter_async_context(super()._reserved(agents[name], next(self._plan_numbers)))
            yield {name: agents[name] for name in names}

    @contextlib.asynccontextmanager
    async def _connected(self, host: SavedHost, same_as: Welcome | None) -> AsyncIterator[Agent]:
        if host.name not in self._groups:
            async with super()._connected(host, same_as) as agent:
                yield agent
            return
        async with self._members(host.name) as members:
            first, *_ = self._agents[host.name] = list(members.values())
            first.name = host.name
            self._recorder.host_reached(host.name, first.welcome)
            yield first

    @contextlib.asynccontextmanager
    async def _reserved(self, agent: Agent, plan: int) -> AsyncIterator[None]:
        async with contextlib.nullcontext() if agent.name in self._groups else super()._reserved(agent, plan):
            yield

    async def _store_experiment(self, number: int, state: InquiryState, step: Step, inside: Inside | None) -> None:
        group = state.agent.name
        if group not in self._groups:
            return await super()._store_experiment(number, state, step, inside)
        team, made = self._teams[group], []
        places = [list(team[0].cells).index(cell) for cell in (state.inquiry.fast, state.inquiry.slow)]
        for rank, (agent, explained) in enumerate(zip(self._agents[group], team, strict=True)):
            fast, slow = (explained.plan.cells[place] for place in places)
            own = replace(state, agent=agent, hybrids=Hybrids(self.context, agent, fast, slow)) if rank else state
            own_number = next(self._plan_numbers) if rank else number
            plan, problems = await self._make_experiment(own_number, own, step, inside, (fast, slow))
            member = explained.plan.membership.member
            plan.membership.CopyFrom(Membership(group_name=group, member=member, rank=rank, leader=number))
            made.append((plan, problems))
        if len({len(plan.cells) for plan, _ in made}) > 1:
            raise FleetError("the variants differ in other ways on some members", "explain them on a single host")
        # The first member's plan comes last, since a resume takes it for the whole experiment.
        for plan, problems in reversed(made):
            self._recorder.plan(plan, problems)
        return None

    def _runner(self, agent: Agent, plan: PlanEvidence, next_round: Callable[[PlanEvidence], list[str]]) -> PlanRunner:
        if agent.name not in self._groups:
            return super()._runner(agent, plan, next_round)
        teams = by_leader(self._store.load(self.id).member_plans)
        _, *others = next(team for team in teams if team[0].plan.number == plan.plan.number)
        seats = zip(self._agents[agent.name], [plan, *others], strict=True)
        return GroupRunner(self.context, list(seats), ship_tracers, next_round)
