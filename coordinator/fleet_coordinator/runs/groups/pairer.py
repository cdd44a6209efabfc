"""Runs members in the pairs that a search for slow members asks for."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

from fleet_coordinator.analysis.members.pairings import MemberSearch, PairRun, searches_of
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.groups.lockstep import GroupRunner
from fleet_coordinator.engine.groups.meetings import Unreachable, all_or_none
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.progress import ExperimentBegan
from fleet_proto.schema.records_pb2 import Membership, Pairing, Plan


class Pairer:
    def __init__(
        self,
        context: RunContext,
        explained: RunEvidence,
        record: Pairing,
        agents: Mapping[str, Agent],
        numbers: Iterator[int],
    ) -> None:
        """`agents` are by the members' names, and `numbers` are free for new plans."""
        self._context, self._explained, self._record = context, explained, record
        self._agents, self._numbers = agents, numbers
        self._host = record.candidates[0].group_name
        self._runners: dict[int, GroupRunner] = {}
        # The number of trials at which each pair's runner returns, by the number of its first plan.
        self._goals: dict[int, int] = {}

    def _search(self) -> MemberSearch:
        self._context.recorder.flush()
        searches = searches_of(self._context.store.load(self._context.recorder.run))
        return next(search for search in searches if search.record == self._record)

    async def run(self, budget_seconds: float) -> None:
        """The pairs take their rounds by turns, so that a change in the machines' load meets all of them."""
        while (search := self._search()).status == "unfinished" and budget_seconds > 0:
            step, new = search.next_pairs()
            for members in new:
                self._store_pair(step, members)
            due = [] if new else search.due()
            if self._are_apart():
                budget_seconds -= max(await all_or_none(self._run_round(search, pair) for pair in due), default=0)
            else:
                budget_seconds -= sum([await self._run_round(search, pair) for pair in due])

    def _are_apart(self) -> bool:
        """Members under one kernel, such as containers, would slow each other's pairs."""
        return len({agent.welcome.facts.boot_id for agent in self._agents.values()}) == len(self._agents)

    def _store_pair(self, step: int, members: tuple[str, str]) -> None:
        numbers = [next(self._numbers) for _ in members]
        for rank, member in reversed(list(enumerate(members))):
            candidate = next(each for each in self._record.candidates if each.member == member)
            source = next(plan for plan in self._explained.member_plans if candidate.cell in plan.cells)
            seat = Membership(group_name=candidate.group_name, member=member, rank=rank, leader=numbers[0], step=step)
            cell, measure = source.cells[candidate.cell].cell, deepcopy(source.plan.measure)
            measure.profile, measure.rounds = False, 0
            self._context.recorder.plan(
                Plan(number=numbers[rank], host=self._host, cells=[cell], measure=measure, membership=seat)
            )

    async def _run_round(self, search: MemberSearch, pair: PairRun) -> float:
        """Returns the seconds that the round held its machines."""
        number = pair.plans[0].plan.number

        def next_round(plan: PlanEvidence) -> list[str]:
            return [known.cell.id for known in plan.alive() if len(known.trials) < self._goals[number]]

        if number not in self._runners:
            place = [each.plans[0].plan.number for each in search.pairs].index(number) + 1
            self._context.progress.report(ExperimentBegan(self._host, place, " with ".join(pair.members)))
            seats = [(self._agents[plan.plan.membership.member], plan) for plan in pair.plans]
            self._runners[number] = GroupRunner(self._context, seats, ship_tracers, next_round)
        runner = self._runners[number]
        self._goals[number], before = len(pair.cell.trials) + 1, runner.evidence.seconds
        try:
            await runner.run()
        except Unreachable as error:
            # Members of two groups need not reach each other, and the groups' other experiments can still run.
            if len({plan.plan.membership.group_name for plan in pair.plans}) == 1:
                raise
            self._context.recorder.cell_failed(number, pair.cell.cell.id, error.problem)
        return max(0, runner.evidence.seconds - before)
