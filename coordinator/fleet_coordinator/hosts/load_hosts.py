"""The connections to the hosts that `load.host` names. All servers of a run share them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import ship
from fleet_coordinator.logs import log
from fleet_coordinator.progress import Done
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import ClientRound, File, RunName

_RELEASE_SECONDS = 5


def client_error(host: str, error: FleetError) -> HostError:
    return HostError(f"the client's host, {host}: {error.message}", error.hint, error.last_lines)


class LoadHosts:
    def __init__(
        self,
        context: RunContext,
        connect: Callable[[str], Awaitable[Agent]],
        get_generator: Callable[[RunContext, Agent], Awaitable[list[File]]],
    ) -> None:
        self._context, self._connect, self._get_generator = context, connect, get_generator
        self._agents: dict[str, asyncio.Task[Agent]] = {}

    @contextlib.contextmanager
    def _working_on(self, host: str) -> Iterator[None]:
        try:
            yield
        except FleetError as error:
            raise client_error(host, error) from None
        finally:
            self._context.progress.report(Done(host))

    async def agent(self, host: str) -> Agent:
        if host not in self._agents:
            self._agents[host] = asyncio.create_task(self._reach(host))
        return await asyncio.shield(self._agents[host])

    async def _reach(self, name: str) -> Agent:
        with self._working_on(name):
            agent = await self._connect(name)
        agent.run = f"{self._context.recorder.run}-client"
        log.info("connected", host=name, agent=agent.welcome.version)
        return agent

    async def prepare(self, agent: Agent, bodies: Sequence[File]) -> ClientRound:
        """Waits for a lost host to come back, and ships what it lacks."""
        with self._working_on(agent.name):
            if agent.welcome.facts.system != "Linux":
                raise FleetError("the load generator runs only on Linux", "name another host in load.host")
            generator = await self._get_generator(self._context, agent)
            await ship(self._context, agent, [], [*generator, *bodies])
        return ClientRound(run=agent.run, generator=generator)

    async def aclose(self) -> None:
        for task in self._agents.values():
            task.cancel()
        reached = await asyncio.gather(*self._agents.values(), return_exceptions=True)
        await asyncio.gather(*(_leave(agent) for agent in reached if isinstance(agent, Agent)))


async def _leave(agent: Agent) -> None:
    async with contextlib.aclosing(agent):
        with contextlib.suppress(FleetError):
            release = RunName(run=agent.run)
            await agent.call(lambda link: link.stub.Release(release, timeout=_RELEASE_SECONDS), reconnect=False)
