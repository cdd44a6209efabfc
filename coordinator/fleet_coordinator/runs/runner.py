"""Drives the run of a spec: each of its hosts from connecting to its last round."""

from functools import cached_property

from fleet_coordinator import __version__
from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.analysis.statistics import pairs
from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_coordinator.engine.plans import PlanRunner
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import reconnect_seconds
from fleet_coordinator.planning.locking.locker import Locker
from fleet_coordinator.planning.plans import make_plan, unlocked_cell
from fleet_coordinator.progress import Progress
from fleet_coordinator.runs.driver import Driver
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.store import Store
from fleet_proto.errors import FleetError, as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Run, SavedHost


def is_locked(plan: PlanEvidence) -> bool:
    return bool(plan.cells) and all(cell.HasField("recipe") for cell in plan.plan.cells)


def run_record(spec: Spec, secrets: Secrets) -> Run:
    return Run(
        name=as_text(spec.name),
        hosts=spec.hosts,
        baseline=spec.baseline,
        spec_path=as_text(str(spec.path)),
        spec_text=spec.text,
        overrides=spec.overrides,
        fleet_version=__version__,
        salt=secrets.salt,
        is_masked=True,
    )


class Runner(Driver):
    def __init__(
        self, store: Store, recorder: Recorder, spec: Spec | None, secrets: Secrets, progress: Progress
    ) -> None:
        """Without a spec, only the cells that are already locked go on."""
        super().__init__(store, recorder, secrets, progress)
        self._spec = spec
        self._plans = {plan.plan.host: plan for plan in self._earlier.plans}
        self._numbers = {host: number for number, host in enumerate(self._earlier.run.hosts, 1)}

    @classmethod
    def for_new_run(cls, spec: Spec, store: Store, secrets: Secrets, progress: Progress) -> "Runner":
        """Creates the run, so that its id is known even if it is interrupted."""
        reconnect_seconds()
        return cls(store, store.begin_run(run_record(spec, secrets)), spec, secrets, progress)

    @cached_property
    def _locker(self) -> Locker | None:
        locked = [cell for plan in self._earlier.plans for cell in plan.plan.cells if cell.HasField("recipe")]
        return Locker(self._spec, self.context, locked) if self._spec else None

    def _status(self) -> str:
        result = conclude(self._store.load(self.id))
        if not result.cells and not result.failed:
            nothing = FleetError("`only` leaves nothing to run on any of the hosts", "change `only`, or the hosts")
            self._fail(self._earlier.run.hosts[0], nothing)
        return "partial" if result.failed or not result.cells else "complete"

    async def _work_on(self, host: SavedHost) -> None:
        locker, earlier, number = self._locker, self._plans.get(host.name), self._numbers[host.name]
        try:
            if (
                earlier
                and is_locked(earlier)
                and not (pairs.next_round(earlier) or profiling.owed(earlier) or earlier.unfetched())
            ):
                return
            if locker and not earlier and not self._draft(locker.spec, host.name, None)[0]:
                return  # `only` leaves this host nothing, and to reach it might be to queue.
            before = self._earlier.hosts[host.name].welcome
            has_locks = earlier and any(cell.HasField("recipe") for cell in earlier.plan.cells)
            async with (
                self._reached(host, before.facts if before and has_locks else None) as agent,
                self._reserved(agent, number),
            ):
                if locker and not (earlier and is_locked(earlier)):
                    drafts, cells = self._draft(locker.spec, agent.name, agent.welcome.facts.arch)
                    self.context.progress.show(agent.name, "locking packages")
                    problems = await locker.lock(agent, drafts, cells)
                    self._recorder.plan(make_plan(locker.spec, agent.name, drafts, cells), problems)
                await PlanRunner(self.context, agent, self._store.load_plan(self.id, number)).run()
        finally:
            if locker:
                locker.host_ended(host.name)

    def _draft(self, spec: Spec, host: str, arch: str | None) -> tuple[list[Draft], list[Cell]]:
        """Stores the host's cells, so that they are there whatever happens next. Those locked earlier stay so."""
        earlier = self._plans[host].plan.cells if host in self._plans else []
        locked = {twin_key(cell): cell for cell in earlier if cell.HasField("recipe")}
        drafts = spec.cells(host, arch)
        cells = [unlocked_cell(draft, arch, self.context.secrets) for draft in drafts]
        cells = [locked.get(twin_key(cell), cell) for cell in cells]
        self._recorder.plan(make_plan(spec, host, drafts, cells))
        return drafts, cells
