"""Files that a spec names with `host:`."""

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import fetch
from fleet_coordinator.packages.caches import Once
from fleet_proto.schema.agent_pb2 import File, HostFile


class HostFiles:
    """A run keeps its wheels and libraries, so one that lies on a host is copied here, once for each build of it."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._files: Once[File] = Once()

    async def bring(self, agent: Agent, path: str) -> File:
        return await self._files.get((agent.name, path), lambda: self._bring(agent, path))

    async def _bring(self, agent: Agent, path: str) -> File:
        file = await agent.call_in_turn(
            lambda link: link.stub.TakeFile(HostFile(login=link.login, run=agent.run, path=path))
        )
        await fetch(self._context, agent, file)
        return file
