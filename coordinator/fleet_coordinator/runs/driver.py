"""What runs of every kind share: all hosts work at once, and a host that fails does not stop the others."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from fleet_coordinator import __version__
from fleet_coordinator.context import RunContext
from fleet_coordinator.errors import RunStopped
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent, check_same_machine, reconnect_seconds
from fleet_coordinator.hosts.load_hosts import LoadHosts
from fleet_coordinator.hosts.saved import address_of, remember_use
from fleet_coordinator.logs import log
from fleet_coordinator.planning.locking.generators import client_generator
from fleet_coordinator.progress import Done, Failed, Progress
from fleet_coordinator.store.sqlite.database import StoreError
from fleet_coordinator.store.store import Store
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import RunName, Welcome
from fleet_proto.schema.records_pb2 import Run, SavedHost

_RELEASE_SECONDS = 5
_FLUSH_SECONDS = 1


@dataclass(frozen=True)
class PreparedRun:
    """A run whose input has been checked. The store is not changed until `start`."""

    # Has an id only if the run is being resumed.
    record: Run
    secrets: Secrets
    make_driver: Callable[[RunContext], "Driver"]

    def start(self, store: Store, progress: Progress) -> "Driver":
        reconnect_seconds()  # Refuses a bad FLEET_RECONNECT_SECONDS now, rather than when a connection is lost.
        if self.record.id:
            recorder = store.reopen_run(self.record.id)
        else:
            self.record.fleet_version, self.record.is_masked = __version__, True
            recorder = store.begin_run(self.record)
        log.send_to(recorder.log, self.secrets)
        return self.make_driver(RunContext(store, recorder, progress, self.secrets))


class Driver(ABC):
    """Takes a run from whatever the store has of it to its end. A subclass says what to do on each host."""

    def __init__(self, context: RunContext) -> None:
        self.id = context.recorder.run
        self.context = context
        self.connect: Callable[[SavedHost], Awaitable[Agent]] = lambda host: Agent.connect(
            host, context.deployer, context.progress
        )
        self._load_hosts = LoadHosts(context, self._connect_client, client_generator)
        self._store = context.store
        self._recorder = context.recorder
        # What was stored before this command began. A new run has no plans in it.
        self._earlier = context.store.load(self.id)

    @abstractmethod
    async def _work_on(self, host: SavedHost) -> None: ...

    @abstractmethod
    def _status(self, evidence: RunEvidence) -> str:
        """Returns the status to store once every host has finished."""

    async def run(self, saved: dict[str, SavedHost]) -> RunEvidence:
        """Returns the finished run's evidence. If this is cancelled, the run is stored as interrupted."""
        try:
            return await self._run(saved)
        except StoreError as error:
            raise RunStopped(self.id, error.to_user_error()) from None

    async def _run(self, saved: dict[str, SavedHost]) -> RunEvidence:
        status = "interrupted"
        try:
            async with asyncio.TaskGroup() as tasks:
                hosts = [tasks.create_task(self._run_host(address_of(name, saved))) for name in self._earlier.run.hosts]
                # Commit regularly, so that `fleet show` and `fleet logs` see a long job's events while it runs.
                while (await asyncio.wait(hosts, timeout=_FLUSH_SECONDS))[1]:
                    self._recorder.flush()
            evidence = self._store.load(self.id)
            status = self._status(evidence)
        except* StoreError as errors:
            raise errors.exceptions[0] from None
        finally:
            # The work is over, so a Ctrl-C at this point must not make a finished run count as interrupted.
            with contextlib.suppress(asyncio.CancelledError):
                await self._load_hosts.aclose()
            with contextlib.suppress(asyncio.CancelledError):
                await self.context.files.close()
            ended = self._recorder.end(status)
        evidence.status, evidence.ended = status, ended
        return evidence

    async def _run_host(self, host: SavedHost) -> None:
        # Some errors quote the --via command, so its secrets have to be known by then.
        self.context.secrets.mask_shell(host.via)
        try:
            await self._work_on(host)
        except StoreError:
            raise
        except Exception as failure:
            self._fail(host.name, self.context.to_user_error(failure))
        finally:
            self.context.progress.report(Done(host.name))

    def _fail(self, host: str, error: FleetError) -> None:
        self._recorder.host_failed(host, error.problem)
        log.error("host failed", host=host, reason=error.message)
        self.context.progress.report(Failed(host, error))

    @contextlib.asynccontextmanager
    async def _connected(self, host: SavedHost, same_as: Welcome | None) -> AsyncIterator[Agent]:
        """Connects to a host. If earlier work is to go on, the host must be of the same kind as it was in `same_as`."""
        async with contextlib.aclosing(await self.connect(host)) as agent:
            agent.on_reconnect = lambda: remember_use(self._store, agent)
            remember_use(self._store, agent)
            if same_as:
                check_same_machine(same_as.facts, agent.welcome.facts)
            self._recorder.host_reached(agent.name, agent.welcome)
            log.info("connected", host=agent.name, agent=agent.welcome.version, folder=agent.welcome.folder)
            yield agent

    async def _connect_client(self, name: str) -> Agent:
        host = address_of(name, self._store.saved_hosts())
        self.context.secrets.mask_shell(host.via)
        agent = await self.connect(host)
        agent.on_reconnect = lambda: remember_use(self._store, agent)
        remember_use(self._store, agent)
        return agent

    @contextlib.asynccontextmanager
    async def _reserved(self, agent: Agent, plan: int) -> AsyncIterator[None]:
        """Has the host keep a plan's files and events. An unfinished job keeps them afterwards too, for a resume."""
        outer, agent.run = agent.run, f"{self.id}-{plan}"
        try:
            yield
        finally:
            if not self._recorder.has_open_job(plan):
                with contextlib.suppress(FleetError):
                    release = RunName(run=agent.run)
                    await agent.call(lambda link: link.stub.Release(release, timeout=_RELEASE_SECONDS), reconnect=False)
            agent.run = outer
