"""Runs a spec: all of its hosts at once, each from connecting to its last round."""

import asyncio
import contextlib
import sqlite3

import structlog

from fleet_coordinator import __version__
from fleet_coordinator.analysis.evidence import PlanEvidence
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.engine.agent import Agent
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.engine.workbench import Workbench
from fleet_coordinator.hosts import address_of, remember
from fleet_coordinator.logs import send_logs_to
from fleet_coordinator.planning.locker import Locker
from fleet_coordinator.planning.plans import make_plan, unlocked_cell
from fleet_coordinator.progress import Progress
from fleet_coordinator.quiet import Quiet
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_coordinator.store.store import Store
from fleet_deploy.deployer import Deployer
from fleet_proto.agent_pb2 import RunName
from fleet_proto.errors import FleetError, as_text
from fleet_proto.records_pb2 import Cell, Run, SavedHost
from fleet_proto.secrets import Secrets

_RELEASE_SECONDS = 5

log = structlog.get_logger()


class SpecRunner:
    def __init__(self, spec: Spec, store: Store, secrets: Secrets, progress: Progress) -> None:
        """Creates the run, so that its id is known even if it is interrupted."""
        run = Run(
            name=as_text(spec.name),
            hosts=spec.hosts,
            baseline=spec.baseline,
            spec_path=as_text(str(spec.path)),
            spec_text=spec.text,
            overrides=spec.overrides,
            fleet_version=__version__,
            salt=secrets.salt,
        )
        self._spec = spec
        self._store = store
        self._recorder = store.begin_run(run)
        self._bench = Workbench(store.home, self._recorder, progress, Quiet(), secrets)
        self._deployer = Deployer(store.home.local_agent, store.home.cache, self._bench.quiet.heavy)
        self.id = run.id
        send_logs_to(self._recorder.log, secrets)

    async def run(self) -> None:
        status = "interrupted"
        locker = Locker(self._spec, self._bench)
        saved = self._store.saved_hosts()
        try:
            async with asyncio.TaskGroup() as hosts:
                for name in self._spec.hosts:
                    hosts.create_task(self._run_host(address_of(name, saved), locker))
            status = "partial" if conclude(self._store.load(self.id)).failed else "complete"
        except* sqlite3.Error as errors:
            raise errors.exceptions[0] from None
        finally:
            await locker.close()
            self._recorder.end(status)

    async def _run_host(self, host: SavedHost, locker: Locker) -> None:
        progress = self._bench.progress
        try:
            self._draft(host.name, host.facts.arch or None)
            async with contextlib.aclosing(await Agent.connect(host, self._deployer, progress)) as agent:
                await self._use(agent, locker)
        except FleetError as failure:
            error = self._bench.masked(failure)
            self._recorder.host_failed(host.name, error.problem)
            log.error("host failed", host=host.name, reason=error.message)
            progress.error(host.name, error)
        finally:
            locker.host_ended(host.name)
            progress.clear(host.name)

    def _draft(self, host: str, arch: str | None) -> tuple[list[Draft], list[Cell]]:
        """Stores the host's cells as pending, so that they are there whatever happens next."""
        drafts = self._spec.cells(host, arch)
        cells = [unlocked_cell(draft, arch, self._bench.secrets) for draft in drafts]
        self._recorder.plan(make_plan(self._spec, host, drafts, cells))
        return drafts, cells

    async def _use(self, agent: Agent, locker: Locker) -> None:
        remember(self._store, agent)
        self._recorder.host_reached(agent.name, agent.welcome)
        log.info("connected", host=agent.name, agent=agent.welcome.version, folder=agent.welcome.folder)
        drafts, cells = self._draft(agent.name, agent.welcome.facts.arch)
        self._bench.progress.show(agent.name, "locking packages")
        problems = await locker.lock(agent, drafts, cells)

        evidence = PlanEvidence(make_plan(self._spec, agent.name, drafts, cells))
        self._recorder.plan(evidence.plan)
        for cell, problem in problems.items():
            evidence.cells[cell].problem = problem
            self._recorder.cell_failed(evidence.plan.number, cell, problem)
        try:
            await PlanRunner(self._bench, agent, evidence).run()
        finally:
            with contextlib.suppress(FleetError):
                await agent.call(lambda link: link.stub.Release(RunName(run=self.id), timeout=_RELEASE_SECONDS))
