"""Connects the sources of packages to a host's agent, which the `packages` layer cannot import."""

from dataclasses import dataclass

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import fetch
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.packages.targets import Target
from fleet_proto.schema.agent_pb2 import File, HostFile
from fleet_proto.schema.evidence_pb2 import Interpreter


@dataclass(frozen=True)
class _AgentHost:
    context: RunContext
    agent: Agent

    @property
    def name(self) -> str:
        return self.agent.name

    async def copy_file(self, path: str) -> File:
        async def copy() -> File:
            file = await self.agent.call_queued(
                lambda link: link.stub.TakeFile(HostFile(login=link.login, run=self.agent.run, path=path))
            )
            await fetch(self.context, self.agent, file)
            return file

        return await self.context.shared_tasks.run(("host file", (self.name, path)), copy)


def source_context(context: RunContext, agent: Agent, python: Interpreter, indexes: CellIndexes) -> SourceContext:
    return SourceContext(
        host=_AgentHost(context, agent),
        target=Target.of(agent.welcome.facts, python),
        indexes=indexes,
        files=context.files,
        resolver=Resolver(context.home.cache, context.shared_tasks, context.measurement_lock),
        cache=context.home.cache,
        shared_tasks=context.shared_tasks,
        measurement_lock=context.measurement_lock,
        progress=context.progress,
    )
