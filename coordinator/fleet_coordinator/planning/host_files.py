"""Files that a spec names with `host:`."""

from fleet_coordinator.engine.agent import Agent
from fleet_coordinator.engine.workbench import Workbench
from fleet_coordinator.packages.memo import Once
from fleet_deploy.link import Link
from fleet_proto.agent_pb2 import File, HostFile
from fleet_proto.errors import FleetError


class HostFiles:
    """A run keeps its wheels and libraries, so one that lies on a host is copied here, once for each build of it."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._files: Once[File] = Once()

    async def bring(self, agent: Agent, path: str) -> File:
        return await self._files.get((agent.name, path), lambda: self._bring(agent, path))

    async def _bring(self, agent: Agent, path: str) -> File:
        bench = self._bench
        file = await agent.call(lambda link: link.stub.TakeFile(HostFile(login=link.login, run=agent.run, path=path)))

        async def download(link: Link) -> None:
            await bench.files.receive(file, (chunk.data async for chunk in link.stub.GetFile(file)))

        for _ in range(3):
            if bench.files.has(file.sha256):
                return file
            await agent.call(download, bench.quiet.heavy)
        raise FleetError(f"{path} arrived damaged from the host", "check the host's memory and disk, and the link")
