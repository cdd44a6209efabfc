"""`fleet rerun` on a group: each member repeats the plan of the member that had its place."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from fleet_coordinator.engine.groups.meetings import all_or_none
from fleet_coordinator.errors import InputError
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.groups import Connect, naming
from fleet_coordinator.runs.groups.worker import GroupWorker, Reserve
from fleet_coordinator.spec.groups import groups_among
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import HostGroup, Membership, Plan, Run, SavedHost

Adapted = tuple[Plan, dict[str, Problem]]
# Fits a stored plan to a host under a new number. The last argument has the plans that may lend it their locks.
Adapt = Callable[[Agent, int, Plan, Sequence[Plan]], Awaitable[Adapted]]


def repeated_groups(old: Run, hosts: Sequence[str], saved: Mapping[str, SavedHost]) -> list[HostGroup]:
    """Returns the groups among the hosts of a rerun. A group's job cannot move to a single host, nor the reverse."""
    named = {group.name: group for group in old.host_groups if group.members}
    groups = groups_among(hosts, named, saved)
    for host in hosts:
        if host in groups and not old.host_groups:
            raise InputError(f"`{host}` is a group, and run {old.id} had none", "use `fleet run` with the spec")
        if host not in groups and len(old.host_groups) == len(old.hosts):
            hint = "name one of its groups or an allocation of several nodes, or use `fleet run` with the spec"
            raise InputError(f"run {old.id} ran on a group, and `{host}` is none", hint)
        # An imported run must not choose which hosts this user logs in to.
        for member in named[host].members if old.is_imported and host in named else ():
            if member != "local" and member not in saved:
                message = f"run {old.id} was imported, and its host {member} is not saved here"
                raise InputError(message, "save it with `fleet deploy`, or choose an allocation with --host")
    return list(groups.values())


class GroupRepeater(GroupWorker):
    async def repeat(self, sources: Sequence[Plan], adapt: Adapt, connect: Connect, reserve: Reserve) -> None:
        async def copy_plan(agent: Agent, seat: Membership, team: Sequence[Plan]) -> Adapted:
            arch = agent.welcome.facts.arch
            source = min(team, key=lambda plan: (plan.cells[0].arch != arch, plan.membership.rank != seat.rank))
            with naming(seat.member, seat.rank):
                plan, problems = await adapt(agent, self._numbers[seat.rank], source, [source])
            plan.membership.CopyFrom(seat)
            return plan, problems

        async def store_plans(members: dict[str, Agent]) -> None:
            if len(self._stored) == len(members):
                return await self._store_plans(None, members)
            if not sources:
                raise FleetError("no group of that run locked a cell", "use `fleet run` with its spec")
            arch = next(iter(members.values())).welcome.facts.arch
            first = min(sources, key=lambda plan: (plan.host != self._group.name, plan.cells[0].arch != arch))
            team = [plan for plan in sources if plan.membership.leader == first.membership.leader]
            seats = zip(members.values(), self._seats(members), strict=True)
            for plan, problems in reversed(await all_or_none(copy_plan(*seat, team) for seat in seats)):
                self._context.recorder.plan(plan, problems)
            return None

        if not self._is_finished():
            await self._measure(store_plans, connect, reserve)
