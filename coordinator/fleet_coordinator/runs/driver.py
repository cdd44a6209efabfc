"""What runs of every kind share: their hosts work at once, and one that fails takes only its own part with it."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable

from fleet_coordinator.context import RunContext
from fleet_coordinator.errors import RunStopped
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent, check_same_machine
from fleet_coordinator.hosts.saved import address_of, remember
from fleet_coordinator.logs import log
from fleet_coordinator.progress import Progress
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.sqlite.database import store_error
from fleet_coordinator.store.store import Store
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import RunName
from fleet_proto.schema.evidence_pb2 import HostFacts
from fleet_proto.schema.records_pb2 import SavedHost

_RELEASE_SECONDS = 5
_FLUSH_SECONDS = 1


class Driver:
    def __init__(self, store: Store, recorder: Recorder, secrets: Secrets, progress: Progress) -> None:
        self.id = recorder.run
        self.context = RunContext(store.home, recorder, progress, secrets)
        self.connect: Callable[[SavedHost], Awaitable[Agent]] = lambda host: Agent.connect(
            host, self.context.deployer, progress
        )
        self.was_interrupted = False
        self._store = store
        self._recorder = recorder
        self._earlier: RunEvidence = store.load(self.id)
        log.send_to(recorder.log, secrets)

    async def _work_on(self, host: SavedHost) -> None:
        raise NotImplementedError

    def _status(self) -> str:
        """Once no host has more to do."""
        raise NotImplementedError

    async def run(self, saved: dict[str, SavedHost]) -> None:
        try:
            await self._run(saved)
        except sqlite3.Error as error:
            raise RunStopped(self.id, store_error(error, self._store.home.store)) from None

    async def _run(self, saved: dict[str, SavedHost]) -> None:
        status, self.was_interrupted = "interrupted", True
        try:
            async with asyncio.TaskGroup() as tasks:
                hosts = [tasks.create_task(self._run_host(address_of(name, saved))) for name in self._earlier.run.hosts]
                # A long job's news should reach `fleet show` and `fleet logs` while it runs.
                while (await asyncio.wait(hosts, timeout=_FLUSH_SECONDS))[1]:
                    self._recorder.flush()
            status, self.was_interrupted = self._status(), False
        except* sqlite3.Error as errors:
            raise errors.exceptions[0] from None
        finally:
            await self.context.files.close()
            self._recorder.end(status)

    async def _run_host(self, host: SavedHost) -> None:
        # Some errors quote this command, so its secrets are learnt first.
        self.context.secrets.mask_shell(host.via)
        try:
            await self._work_on(host)
        except sqlite3.Error:
            raise
        except Exception as failure:
            self._fail(host.name, self.context.to_user_error(failure))
        finally:
            self.context.progress.clear(host.name)

    def _fail(self, host: str, error: FleetError) -> None:
        self._recorder.host_failed(host, error.problem)
        log.error("host failed", host=host, reason=error.message)
        self.context.progress.error(host, error)

    @contextlib.asynccontextmanager
    async def _reached(self, host: SavedHost, must_be: HostFacts | None) -> AsyncIterator[Agent]:
        async with contextlib.aclosing(await self.connect(host)) as agent:
            agent.on_reconnect = lambda: remember(self._store, agent)
            remember(self._store, agent)
            if must_be:
                check_same_machine(must_be, agent.welcome.facts)
            self._recorder.host_reached(agent.name, agent.welcome)
            log.info("connected", host=agent.name, agent=agent.welcome.version, folder=agent.welcome.folder)
            yield agent

    @contextlib.asynccontextmanager
    async def _reserved(self, agent: Agent, plan: int) -> AsyncIterator[None]:
        """The host keeps what the plan needs; afterwards too, if a job is open, whose events a resume will want."""
        agent.run = f"{self.id}-{plan}"
        try:
            yield
        finally:
            if not self._recorder.has_open_job(plan):
                with contextlib.suppress(FleetError):
                    release = RunName(run=agent.run)
                    await agent.call(lambda link: link.stub.Release(release, timeout=_RELEASE_SECONDS), reconnect=False)
