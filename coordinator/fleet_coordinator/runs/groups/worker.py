"""Locks and measures a spec's cells on a group. Each member has a plan, and the first one's stands for the group."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.groups.lockstep import GroupRunner
from fleet_coordinator.engine.groups.meetings import all_or_none
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent, check_same_machine
from fleet_coordinator.hosts.groups import Connect, connected_members, naming
from fleet_coordinator.planning.locking.locker import Locker
from fleet_coordinator.planning.plans import make_plan, unlocked_cell
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.spec.groups import check_members
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_proto.errors import FleetError
from fleet_proto.schema.records_pb2 import Cell, HostGroup, Membership, Plan

# Has a host keep the files and events of the plan with this number.
Reserve = Callable[[Agent, int], contextlib.AbstractAsyncContextManager[None]]
# Makes or completes the plans of the members, whose agents are given by their names.
StorePlans = Callable[[dict[str, Agent]], Awaitable[None]]


def _is_locked(plan: Plan) -> bool:
    return all(cell.HasField("recipe") for cell in plan.cells)


def member_drafts(spec: Spec, group: str, member: str, agent: Agent) -> list[Draft]:
    return [replace(draft, host=agent.name) for draft in spec.cells(group, agent.welcome.facts.arch, member)]


class GroupWorker:
    def __init__(self, context: RunContext, earlier: RunEvidence, group: HostGroup, numbers: Iterator[int]) -> None:
        """`numbers` are free for the plans of the members after the first."""
        self._context, self._earlier, self._group = context, earlier, group
        leader = list(earlier.run.hosts).index(group.name) + 1
        own = (plan for plan in earlier.member_plans if plan.plan.membership.leader == leader)
        self._stored: dict[int, PlanEvidence] = {plan.plan.membership.rank: plan for plan in own}
        self._numbers = [leader] + [
            self._stored[rank].plan.number if rank in self._stored else next(numbers)
            for rank in range(1, group.nodes or len(group.members))
        ]

    async def run(self, locker: Locker | None, connect: Connect, reserve: Reserve) -> None:
        name = self._group.name
        if self._is_finished():
            return
        if locker and not self._stored:
            # Stored now, so that a group that cannot be reached still shows its cells.
            drafts = locker.spec.cells(name, None)
            cells = [unlocked_cell(draft, None, self._context.secrets) for draft in drafts]
            self._context.recorder.plan(make_plan(locker.spec, name, drafts, cells))
            if not drafts:
                return
        await self._measure(partial(self._store_plans, locker), connect, reserve)

    async def _measure(self, store_plans: StorePlans, connect: Connect, reserve: Reserve) -> None:
        name = self._group.name
        async with contextlib.AsyncExitStack() as stack:
            members = await stack.enter_async_context(connected_members(self._context, connect, self._group))
            agents = list(members.values())
            agents[0].name = name
            self._check_machines(members)
            self._context.recorder.host_reached(name, agents[0].welcome)
            for agent, number in zip(agents, self._numbers, strict=True):
                await stack.enter_async_context(reserve(agent, number))
            await store_plans(members)
            plans = [self._context.store.load_plan(self._context.recorder.run, number) for number in self._numbers]
            await GroupRunner(self._context, list(zip(agents, plans, strict=True)), ship_tracers).run()

    def _is_finished(self) -> bool:
        if len(self._stored) < len(self._numbers) or not all(_is_locked(each.plan) for each in self._stored.values()):
            return False
        first = self._stored[0]
        has_files = all(self._context.files.has(file.sha256) for file in first.files)
        return has_files and not (stopping.next_round(first) or profiling.owed(first))

    def _check_machines(self, members: dict[str, Agent]) -> None:
        for rank, (member, agent) in enumerate(members.items()):
            if rank in self._stored and any(cell.HasField("recipe") for cell in self._stored[rank].plan.cells):
                before = self._earlier.member_facts(self._group.name, self._stored[rank].plan.membership.member)
                try:
                    with naming(member, rank):
                        check_same_machine(before, agent.welcome.facts)
                except FleetError:
                    self._restore_hosts()
                    raise

    def _restore_hosts(self) -> None:
        """Connecting has replaced the members' facts, and the stored trials belong to the earlier ones."""
        for host in self._earlier.member_hosts.values():
            if host.welcome and host.name.startswith(f"{self._group.name}/"):
                self._context.recorder.host_reached(host.name, host.welcome)

    async def _store_plans(self, locker: Locker | None, members: dict[str, Agent]) -> None:
        """Stores all members' plans before any is locked, so that a resume finds either none of them or all."""
        recorder, name = self._context.recorder, self._group.name
        seats = self._seats(members)
        if locker is None:
            if len(self._stored) < len(seats):
                raise FleetError("the members' packages were never locked", "resume the run where its spec is")
            for seat in seats:
                self._stored[seat.rank].plan.membership.CopyFrom(seat)
                recorder.plan(self._stored[seat.rank].plan)
            return
        spec, agents = locker.spec, list(members.values())
        drafts = [member_drafts(spec, name, member, agent) for member, agent in members.items()]
        check_members(name, drafts)  # An allocation's nodes and the members' architectures are known only now.
        cells = [self._cells(*each) for each in zip(seats, agents, drafts, strict=True)]

        def plan_of(rank: int) -> Plan:
            plan = make_plan(spec, name, drafts[rank], cells[rank])
            plan.number, plan.host = self._numbers[rank], agents[rank].name
            plan.membership.CopyFrom(seats[rank])
            if rank in self._stored:
                plan.measure.CopyFrom(self._stored[rank].plan.measure)
            return plan

        async def lock(rank: int) -> None:
            self._context.progress.report(Working(agents[rank].name, Step.LOCKING))
            with naming(seats[rank].member, rank):
                problems = await locker.lock(agents[rank], drafts[rank], cells[rank])
            recorder.plan(plan_of(rank), problems)

        for seat in reversed(seats):
            recorder.plan(plan_of(seat.rank))
        await all_or_none(lock(seat.rank) for seat in seats)

    def _seats(self, members: dict[str, Agent]) -> list[Membership]:
        name, leader = self._group.name, self._numbers[0]
        return [Membership(group_name=name, member=each, rank=rank, leader=leader) for rank, each in enumerate(members)]

    def _cells(self, seat: Membership, agent: Agent, drafts: list[Draft]) -> list[Cell]:
        """Returns the member's cells, with the locks that it already has."""
        stored = self._stored[seat.rank].plan.cells if seat.rank in self._stored else ()
        locked = {twin_key(cell): cell for cell in stored if cell.HasField("recipe")}
        cells = (unlocked_cell(draft, agent.welcome.facts.arch, self._context.secrets) for draft in drafts)
        return [locked.get(twin_key(cell), cell) for cell in cells]
