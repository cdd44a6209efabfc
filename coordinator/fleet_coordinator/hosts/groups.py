"""Connects to all members of a group, which for an allocation are the nodes that Slurm grants."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence

from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.members import member_host, member_title
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.saved import address_of, remember_use
from fleet_coordinator.logs import log
from fleet_coordinator.packages.caches import wait_for_all
from fleet_coordinator.progress import Deploying, Done
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.records_pb2 import HostGroup, Membership, SavedHost
from fleet_proto.slurm_commands import node_count

Connect = Callable[[SavedHost], Awaitable[Agent]]


@contextlib.contextmanager
def naming(member: str, rank: int) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        title = member_title(Membership(member=member, rank=rank))
        raise HostError(f"{title}: {error.message}", error.hint, error.last_lines) from None


@contextlib.asynccontextmanager
async def connected_members(
    context: RunContext, connect: Connect, group: HostGroup, nodes: Sequence[str] = ()
) -> AsyncIterator[dict[str, Agent]]:
    """Yields each member's agent, named GROUP/MEMBER, in the order of the ranks. An allocation asks for `nodes`."""
    saved, report = context.store.saved_hosts(), context.progress.report
    async with contextlib.AsyncExitStack() as stack:
        hosts = [address_of(member, saved) for member in group.members]
        if group.nodes:
            whole = address_of(group.name, saved)
            if node_count(whole.via) != group.nodes:
                message = f"the run had {group.nodes} nodes, and this host is no longer saved with as many"
                raise HostError(message, "save it again with `fleet deploy --via`, or start a new run")
            allocation = context.deployer.allocate(whole, nodes, lambda *line: report(Deploying(group.name, *line)))
            hosts = await stack.enter_async_context(allocation)

        async def reach(rank: int, host: SavedHost) -> Agent:
            context.secrets.mask_shell(host.via)
            try:
                with naming(host.name, rank):
                    agent = await connect(host)
            finally:
                report(Done(host.name))
            stack.push_async_callback(agent.aclose)
            # An allocation's nodes add their folders to the saved host, so that `fleet undeploy` finds them.
            agent.name = group.name if group.nodes else host.name
            remember_use(context.store, agent)
            agent.name = member_host(group.name, host.name)
            for topic in (agent.name, host.name):
                stack.callback(report, Done(topic))
            context.recorder.host_reached(agent.name, agent.welcome)
            log.info("connected", host=agent.name, agent=agent.welcome.version, folder=agent.welcome.folder)
            return agent

        agents = await wait_for_all(reach(rank, host) for rank, host in enumerate(hosts))
        yield {host.name: agent for host, agent in zip(hosts, agents, strict=True)}
