"""`fleet bisect` on a group: each version is locked, and built if need be, for every member."""

from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.groups.meetings import all_or_none
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.groups import naming
from fleet_coordinator.runs.bisect.bisector import Bisector, Place
from fleet_coordinator.runs.groups.searcher import GroupSearcher
from fleet_coordinator.runs.groups.worker import member_drafts
from fleet_coordinator.runs.runner import is_locked, locked_cells
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell, Membership, Plan


def make_bisector(context: RunContext, spec: Spec) -> Bisector:
    has_group = context.store.record(context.recorder.run).host_groups
    return GroupBisector(context, spec) if has_group else Bisector(context, spec)


class GroupBisector(GroupSearcher, Bisector):
    def __init__(self, context: RunContext, spec: Spec) -> None:
        super().__init__(context, spec)
        self._group = self._record.hosts[0]
        # Each further member's locked cells, by its rank and then by version.
        self._twins: dict[int, dict[str, Cell]] = {}
        for plan in (each.plan for each in self._earlier.member_plans if each.plan.membership.rank):
            self._twins.setdefault(plan.membership.rank, {}).update({c.variant: c for c in locked_cells(plan)})

    def _drafts(self, agent: Agent) -> list[Draft]:
        member = next(name for name, each in self._agents[self._group].items() if each is agent)
        return member_drafts(self._spec, self._group, member, agent)

    def _is_locked(self, plan: PlanEvidence | None) -> bool:
        return plan is not None and all(map(is_locked, self._team_of(plan.plan.number)))

    async def _store_plan(self, place: Place, plan: Plan, problems: dict[str, Problem]) -> None:
        members = list(self._agents[self._group].items())
        numbers = {each.plan.membership.rank: each.plan.number for each in self._team_of(plan.number)}

        def seat(rank: int) -> Membership:
            return Membership(group_name=self._group, member=members[rank][0], rank=rank, leader=plan.number)

        async def make_twin(rank: int) -> tuple[Plan, dict[str, Problem]]:
            name, agent = members[rank]
            own = Place(agent, place.locker, self._draft(agent), self._twins.setdefault(rank, {}))
            with naming(name, rank):
                cells, own_problems = await self._lock(own, plan.leg, *(cell.variant for cell in plan.cells))
            number = numbers.get(rank) or next(self._plan_numbers)
            twin = Plan(number=number, host=agent.name, cells=cells, measure=plan.measure, membership=seat(rank))
            return twin, own_problems

        for twin in await all_or_none(map(make_twin, range(1, len(members)))):
            self._recorder.plan(*twin)
        # The first member's plan comes last, since a resume takes it for the whole group's.
        plan.membership.CopyFrom(seat(0))
        self._recorder.plan(plan, problems)
