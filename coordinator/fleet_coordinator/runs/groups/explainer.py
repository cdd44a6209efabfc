"""`fleet explain` for a run with groups: pairs their members anew, and makes each hybrid for every member."""

import asyncio
import contextlib
from dataclasses import replace
from functools import cached_property

from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.search import Step
from fleet_coordinator.analysis.members.pairings import MemberSearch
from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.runs.explain.explainer import Explainer, InquiryState, Inside
from fleet_coordinator.runs.explain.hybrids import Hybrids
from fleet_coordinator.runs.groups.pairer import Pairer
from fleet_coordinator.runs.groups.searcher import GroupSearcher
from fleet_proto.errors import FleetError
from fleet_proto.schema.records_pb2 import Membership, SavedHost


def make_explainer(context: RunContext) -> Explainer:
    has_groups = context.store.record(context.recorder.run).host_groups
    return GroupExplainer(context) if has_groups else Explainer(context)


class GroupExplainer(GroupSearcher, Explainer):
    @property
    def _measured(self) -> RunEvidence:
        return self._explained

    def _status(self, evidence: RunEvidence) -> str:
        status = super()._status(evidence)
        is_unfinished = any(search.status == "unfinished" for search in Explanation(evidence).member_searches)
        return "interrupted" if status == "complete" and is_unfinished else status

    async def _work_on(self, host: SavedHost) -> None:
        """A group's hybrids wait for its members' pairs, which they would disturb."""
        search = next((each for each in Explanation(self._earlier).member_searches if host.name in each.groups), None)
        if search and search.status == "unfinished":
            has_ended = self._pairs_ended[search.groups[0]]
            try:
                await (self._pair(search) if search.groups[0] == host.name else has_ended.wait())
            finally:
                has_ended.set()
        await super()._work_on(host)

    @cached_property
    def _pairs_ended(self) -> dict[str, asyncio.Event]:
        return {host: asyncio.Event() for host in self._record.hosts}

    async def _pair(self, search: MemberSearch) -> None:
        async with contextlib.AsyncExitStack() as stack:
            groups = {name: await stack.enter_async_context(self._members(name)) for name in search.groups}
            agents = {each.member: groups[each.group_name][each.member] for each in search.record.candidates}
            pairer = Pairer(self.context, self._explained, search.record, agents, self._plan_numbers)
            await pairer.run(self._record.budget_seconds)

    async def _store_experiment(self, number: int, state: InquiryState, step: Step, inside: Inside | None) -> None:
        group = state.agent.name
        if group not in self._groups:
            return await super()._store_experiment(number, state, step, inside)
        team, made = self._first_team(group), []
        places = {cell: place for place, cell in enumerate(team[0].cells)}
        for rank, (agent, explained) in enumerate(zip(self._agents[group].values(), team, strict=True)):
            # Across hosts, the fast cell is not this group's, and lends its settings to every member.
            fast, slow = (
                explained.plan.cells[places[cell]] if cell in places else self._cells[cell]
                for cell in (state.inquiry.fast, state.inquiry.slow)
            )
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
