"""Drives a run: all of its hosts at once, each from connecting to its last round."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Awaitable, Callable

from fleet_coordinator import __version__
from fleet_coordinator.analysis import pairs, profiling
from fleet_coordinator.analysis.comparisons import twin_key
from fleet_coordinator.analysis.evidence import PlanEvidence, RunEvidence
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.engine.agent import Agent, check_same_machine, reconnect_seconds
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.engine.workbench import Workbench
from fleet_coordinator.hosts import address_of, remember
from fleet_coordinator.logs import log
from fleet_coordinator.planning.locker import Locker
from fleet_coordinator.planning.plans import make_plan, unlocked_cell
from fleet_coordinator.progress import Progress
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.store import Store
from fleet_proto.agent_pb2 import RunName
from fleet_proto.errors import FleetError, as_text
from fleet_proto.records_pb2 import Cell, Run, SavedHost
from fleet_proto.secrets import Secrets

_RELEASE_SECONDS = 5


def is_locked(plan: PlanEvidence) -> bool:
    return bool(plan.cells) and all(cell.HasField("recipe") for cell in plan.plan.cells)


class Runner:
    def __init__(
        self, store: Store, recorder: Recorder, spec: Spec | None, secrets: Secrets, progress: Progress
    ) -> None:
        """Without a spec, only the cells that are already locked go on."""
        self.id = recorder.run
        self.bench = Workbench(store.home, recorder, progress, secrets)
        self.connect: Callable[[SavedHost], Awaitable[Agent]] = lambda host: Agent.connect(
            host, self.bench.deployer, progress
        )
        self._store = store
        self._recorder = recorder
        self._spec = spec
        self._earlier: RunEvidence = store.load(self.id)
        self._plans = {plan.plan.host: plan for plan in self._earlier.plans}
        self._numbers = {host: number for number, host in enumerate(self._earlier.run.hosts, 1)}
        log.send_to(recorder.log, secrets)

    @classmethod
    def for_new_run(cls, spec: Spec, store: Store, secrets: Secrets, progress: Progress) -> "Runner":
        """Creates the run, so that its id is known even if it is interrupted."""
        reconnect_seconds()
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
        return cls(store, store.begin_run(run), spec, secrets, progress)

    async def run(self, saved: dict[str, SavedHost]) -> None:
        status = "interrupted"
        locked = [cell for plan in self._earlier.plans for cell in plan.plan.cells if cell.HasField("recipe")]
        locker = Locker(self._spec, self.bench, locked) if self._spec else None
        try:
            async with asyncio.TaskGroup() as hosts:
                for name in self._earlier.run.hosts:
                    hosts.create_task(self._run_host(address_of(name, saved), locker))
            result = conclude(self._store.load(self.id))
            if not result.cells and not result.failed:
                nothing = FleetError("`only` leaves nothing to run on any of the hosts", "change `only`, or the hosts")
                self._fail(self._earlier.run.hosts[0], nothing)
            status = "partial" if result.failed or not result.cells else "complete"
        except* sqlite3.Error as errors:
            raise errors.exceptions[0] from None
        finally:
            await self.bench.files.close()
            self._recorder.end(status)

    async def _run_host(self, host: SavedHost, locker: Locker | None) -> None:
        progress, earlier = self.bench.progress, self._plans.get(host.name)
        try:
            if earlier and is_locked(earlier) and not (pairs.next_round(earlier) or profiling.owed(earlier)):
                return
            if locker and not earlier and not self._draft(locker.spec, host.name, None)[0]:
                return  # `only` leaves this host nothing, and to reach it might be to queue.
            async with contextlib.aclosing(await self.connect(host)) as agent:
                try:
                    await self._use(agent, locker)
                finally:
                    await self._release(agent)
        except sqlite3.Error:
            raise
        except Exception as failure:
            self._fail(host.name, self.bench.explain(failure))
        finally:
            if locker:
                locker.host_ended(host.name)
            progress.clear(host.name)

    def _fail(self, host: str, error: FleetError) -> None:
        self._recorder.host_failed(host, error.problem)
        log.error("host failed", host=host, reason=error.message)
        self.bench.progress.error(host, error)

    def _draft(self, spec: Spec, host: str, arch: str | None) -> tuple[list[Draft], list[Cell]]:
        """Stores the host's cells, so that they are there whatever happens next. Those locked earlier stay so."""
        earlier = self._plans[host].plan.cells if host in self._plans else []
        locked = {twin_key(cell): cell for cell in earlier if cell.HasField("recipe")}
        drafts = spec.cells(host, arch)
        cells = [unlocked_cell(draft, arch, self.bench.secrets) for draft in drafts]
        cells = [locked.get(twin_key(cell), cell) for cell in cells]
        self._recorder.plan(make_plan(spec, host, drafts, cells))
        return drafts, cells

    async def _use(self, agent: Agent, locker: Locker | None) -> None:
        number = self._numbers[agent.name]
        agent.run = f"{self.id}-{number}"
        agent.on_reconnect = lambda: remember(self._store, agent)
        remember(self._store, agent)
        earlier, before = self._plans.get(agent.name), self._earlier.hosts[agent.name].welcome
        if before and earlier and any(cell.HasField("recipe") for cell in earlier.plan.cells):
            check_same_machine(before.facts, agent.welcome.facts)
        self._recorder.host_reached(agent.name, agent.welcome)
        log.info("connected", host=agent.name, agent=agent.welcome.version, folder=agent.welcome.folder)

        if locker and not (earlier and is_locked(earlier)):
            drafts, cells = self._draft(locker.spec, agent.name, agent.welcome.facts.arch)
            self.bench.progress.show(agent.name, "locking packages")
            problems = await locker.lock(agent, drafts, cells)
            self._recorder.plan(make_plan(locker.spec, agent.name, drafts, cells), problems)
        await PlanRunner(self.bench, agent, self._store.load_plan(self.id, number)).run()

    async def _release(self, agent: Agent) -> None:
        """Unless a job is still open, whose spooled events `fleet resume` will want."""
        if not self._recorder.has_open_job(self._numbers[agent.name]):
            with contextlib.suppress(FleetError):
                release = RunName(run=agent.run)
                await agent.call(lambda link: link.stub.Release(release, timeout=_RELEASE_SECONDS), reconnect=False)
