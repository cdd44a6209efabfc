"""Saved hosts: deploying to them, looking at them, and forgetting them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from fleet_coordinator.engine.agent import Agent
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.progress import Progress
from fleet_coordinator.store.store import Store
from fleet_deploy.deployer import Deployer, NotDeployed, is_local
from fleet_proto.agent_pb2 import Welcome
from fleet_proto.errors import FleetError
from fleet_proto.evidence_pb2 import HostFacts
from fleet_proto.records_pb2 import SavedHost


@dataclass(frozen=True)
class HostState:
    host: SavedHost
    # "ready", "not deployed", "removed" or "failed".
    status: str
    welcome: Welcome | None = None
    error: FleetError | None = None

    @property
    def facts(self) -> HostFacts | None:
        """Those of now, or else as last seen."""
        if self.welcome:
            return self.welcome.facts
        return self.host.facts if self.host.facts.arch and self.status != "removed" else None


def address_of(name: str, saved: dict[str, SavedHost]) -> SavedHost:
    """A name that is not saved is whatever ssh makes of it."""
    return saved.get(name) or SavedHost(name=name, ssh="" if name == "local" else name)


def remember(store: Store, agent: Agent) -> None:
    """Every host that has an agent is saved, so that `fleet hosts` shows it and `fleet undeploy` can clean it."""
    if not is_local(agent.host):
        agent.host.facts.CopyFrom(agent.welcome.facts)
        store.save_host(agent.host)


class Hosts:
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store = store
        self._progress = progress
        self._saved = store.saved_hosts()
        self._deployer = Deployer(store.home.local_agent, store.home.cache)

    async def deploy(self, names: Sequence[str], ssh: str | None) -> list[HostState]:
        if ssh is not None and (len(names) > 1 or names[0] == "local" or not ssh):
            raise InputError(
                "--ssh gives the address of one host other than local", "run `fleet deploy NAME --ssh USER@HOST`"
            )
        hosts = [
            SavedHost(name=name, ssh=ssh) if ssh else address_of(name, self._saved) for name in dict.fromkeys(names)
        ]
        return await self._on_each(hosts, lambda host: self._visit(host, deploy=True))

    async def survey(self) -> list[HostState]:
        hosts = [address_of(name, self._saved) for name in ("local", *self._saved)]
        return await self._on_each(hosts, lambda host: self._visit(host, deploy=False))

    async def undeploy(self, names: Sequence[str], only_forget: bool) -> list[HostState]:
        known = ["local", *self._saved]
        for name in names:
            if name not in known:
                raise InputError(f"unknown host: `{name}` is not saved", suggest(name, known, "saved hosts"))

        async def remove(host: SavedHost) -> HostState:
            if not only_forget:
                self._progress.show(host.name, "removing the agent")
                await self._deployer.undeploy(host)
            self._store.forget_host(host.name)
            return HostState(host, "removed")

        return await self._on_each([address_of(name, self._saved) for name in dict.fromkeys(names)], remove)

    async def _visit(self, host: SavedHost, deploy: bool) -> HostState:
        try:
            agent = await Agent.connect(host, self._deployer, self._progress, deploy)
        except NotDeployed:
            return HostState(host, "not deployed")
        async with contextlib.aclosing(agent):
            remember(self._store, agent)
            return HostState(host, "ready", agent.welcome)

    async def _on_each(
        self, hosts: list[SavedHost], act: Callable[[SavedHost], Awaitable[HostState]]
    ) -> list[HostState]:
        async def on_one(host: SavedHost) -> HostState:
            try:
                return await act(host)
            except FleetError as error:
                self._progress.error(host.name, error)
                return HostState(host, "failed", error=error)
            finally:
                self._progress.clear(host.name)

        return await asyncio.gather(*map(on_one, hosts))
