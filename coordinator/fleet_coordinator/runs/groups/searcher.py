"""What `explain` and `bisect` share on a group: they connect to all members, and run each plan on all of them."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import cached_property

from fleet_coordinator.engine.groups.lockstep import GroupRunner
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.evidence.members import by_leader
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent, check_same_machine
from fleet_coordinator.hosts.groups import connected_members, naming
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.runs.searcher import Searcher
from fleet_proto.schema.agent_pb2 import Welcome
from fleet_proto.schema.records_pb2 import HostGroup, SavedHost


class GroupSearcher(Searcher):
    @cached_property
    def _groups(self) -> dict[str, HostGroup]:
        return {group.name: group for group in self._record.host_groups}

    @cached_property
    def _agents(self) -> dict[str, dict[str, Agent]]:
        """For each connected group: its members' agents by their names, in the order of the ranks."""
        return {}

    @property
    def _measured(self) -> RunEvidence:
        """The run whose machines the search must have, if it has had any."""
        return self._earlier

    def _first_team(self, group: str) -> list[PlanEvidence]:
        teams = by_leader(self._measured.member_plans)
        return next((team for team in teams if team[0].plan.host == group and not team[0].plan.membership.rank), [])

    def _team_of(self, leader: int) -> list[PlanEvidence]:
        """Returns the stored plans that run together with this one, in the order of the ranks."""
        teams = by_leader(self._store.load(self.id).member_plans)
        return next((team for team in teams if team[0].plan.membership.leader == leader), [])

    @contextlib.asynccontextmanager
    async def _members(self, group: str) -> AsyncIterator[dict[str, Agent]]:
        """Connects to a group's members. Each keeps all its plans under one reservation."""
        names = [plan.plan.membership.member for plan in self._first_team(group)]
        async with contextlib.AsyncExitStack() as stack:
            members = connected_members(self.context, self.connect, self._groups[group], names)
            agents = await stack.enter_async_context(members)
            for rank, name in enumerate(names):
                with naming(name, rank):
                    check_same_machine(self._measured.member_facts(group, name), agents[name].welcome.facts)
            for agent in agents.values():
                await stack.enter_async_context(super()._reserved(agent, next(self._plan_numbers)))
            yield {name: agents[name] for name in names or agents}

    @contextlib.asynccontextmanager
    async def _connected(self, host: SavedHost, same_as: Welcome | None) -> AsyncIterator[Agent]:
        if host.name not in self._groups:
            async with super()._connected(host, same_as) as agent:
                yield agent
            return
        async with self._members(host.name) as members:
            self._agents[host.name] = members
            first = next(iter(members.values()))
            first.name = host.name
            self._recorder.host_reached(host.name, first.welcome)
            yield first

    @contextlib.asynccontextmanager
    async def _reserved(self, agent: Agent, plan: int) -> AsyncIterator[None]:
        async with contextlib.nullcontext() if agent.name in self._groups else super()._reserved(agent, plan):
            yield

    def _runner(self, agent: Agent, plan: PlanEvidence, next_round: Callable[[PlanEvidence], list[str]]) -> PlanRunner:
        if agent.name not in self._groups:
            return super()._runner(agent, plan, next_round)
        _, *others = self._team_of(plan.plan.number)
        seats = zip(self._agents[agent.name].values(), [plan, *others], strict=True)
        return GroupRunner(self.context, list(seats), ship_tracers, next_round)
