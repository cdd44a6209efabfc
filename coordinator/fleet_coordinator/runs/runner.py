"""`fleet run`: locks a spec's cells on each host, and measures them."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable
from functools import cached_property, partial

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_coordinator.analysis.suites.results import host_suites
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.clients.runner import RunnerWithClients
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.locking.locker import Locker
from fleet_coordinator.planning.plans import make_plan, unlocked_cell
from fleet_coordinator.planning.tracers import ship_tracers
from fleet_coordinator.progress import Step, Working
from fleet_coordinator.runs.driver import Driver, PreparedRun
from fleet_coordinator.runs.groups.worker import GroupWorker
from fleet_coordinator.runs.spec_commit import note_commit
from fleet_coordinator.runs.suites.sharing import Sharing
from fleet_coordinator.runs.suites.worker import SuiteWorker
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_proto.errors import FleetError, as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Plan, Run, SavedHost


def locked_cells(*plans: Plan) -> list[Cell]:
    """Returns the cells whose packages are locked. Only those have a recipe."""
    return [cell for plan in plans for cell in plan.cells if cell.HasField("recipe")]


def is_locked(plan: PlanEvidence | None) -> bool:
    return plan is not None and 0 < len(plan.plan.cells) == len(locked_cells(plan.plan))


def prepare_run(spec: Spec, secrets: Secrets) -> PreparedRun:
    return PreparedRun(run_record(spec, secrets), secrets, partial(Runner, spec=spec))


def run_record(spec: Spec, secrets: Secrets) -> Run:
    run = Run(
        name=as_text(spec.name),
        hosts=spec.hosts,
        baseline=spec.baseline,
        spec_path=as_text(str(spec.path)),
        spec_text=spec.text,
        overrides=spec.overrides,
        salt=secrets.salt,
        is_pool=spec.is_pool,
        host_groups=[group for name, group in spec.groups.items() if name in spec.hosts],
    )
    note_commit(run, spec.path, secrets)
    return run


class OnePlanPerHost(Driver):
    """What runs and reruns share: each host has one plan, whose number is the host's place in the run's list."""

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        earlier = self._earlier
        self._earlier_plans = {plan.plan.host: plan for plan in earlier.plans if not plan.plan.family}
        for plan in self._earlier_plans.values():
            plan.retry_servers()
        # A suite's single benchmarks have further plans.
        self._plan_numbers = itertools.count(max([len(earlier.hosts), *(p.plan.number for p in earlier.all_plans)]) + 1)
        self._refusals: list[InputError] = []

    @cached_property
    def _sharings(self) -> dict[str, Sharing]:
        hosts, earlier, store = self._earlier.run.hosts, host_suites(self._earlier), self._recorder.plan
        if self._earlier.run.is_pool:
            return dict.fromkeys(hosts, Sharing(hosts, earlier, store))
        return {host: Sharing([host], [each for each in earlier if each.host == host], store) for host in hosts}

    async def _run_host(self, host: SavedHost) -> None:
        is_pool = self._earlier.run.is_pool
        async with self._sharings[host.name].expecting(host.name) if is_pool else contextlib.nullcontext():
            await super()._run_host(host)

    async def run(self, saved: dict[str, SavedHost]) -> RunEvidence:
        evidence = await super().run(saved)
        if self._refusals and not any(plan.rounds for plan in evidence.plans):
            self._recorder.discard()
            raise self.context.secrets.mask_error(self._refusals[0])
        return evidence

    def _status(self, evidence: RunEvidence) -> str:
        result = conclude(evidence)
        if evidence.run.is_pool and not result.failed:
            self._note_unfit_members(evidence)
        return "partial" if result.failed else "complete"

    def _note_unfit_members(self, evidence: RunEvidence) -> None:
        """Stores a cell's failure as its member's, once the other members have made up for it."""
        for plan in (plan for plan in evidence.plans if plan.suite):
            host = evidence.hosts[plan.plan.host]
            if not host.problem and (problem := next(filter(None, (c.problem for c in plan.cells.values())), None)):
                host.problem = problem
                self._recorder.host_failed(host.name, problem)

    async def _run_plan(
        self, host: SavedHost, has_begun: bool, store_plan: Callable[[Agent, int], Awaitable[None]]
    ) -> None:
        """Connects, lets `store_plan` make or complete the host's plan, and runs that plan."""
        number = list(self._earlier.run.hosts).index(host.name) + 1
        same_as = self._earlier.hosts[host.name].welcome if has_begun else None
        async with self._connected(host, same_as) as agent, self._reserved(agent, number):
            if self._earlier.run.is_pool:
                agent.until_given_up = self._sharings[host.name].until_missed
            await store_plan(agent, number)
            plan = self._store.load_plan(self.id, number)
            plan.retry_servers()
            if plan.suite:
                await self._run_suite(agent, plan)
            else:
                await RunnerWithClients(self.context, agent, plan, ship_tracers, self._load_hosts).run()

    async def _run_suite(self, agent: Agent, plan: PlanEvidence) -> None:
        worker = SuiteWorker(self.context, agent, self._sharings[agent.name], self._plan_numbers, self._reserved)
        try:
            await worker.run(plan, self._earlier.plans)
        except InputError as refusal:
            self._refusals.append(refusal)
            self._recorder.host_failed(agent.name, refusal.problem)


class Runner(OnePlanPerHost):
    def __init__(self, context: RunContext, spec: Spec | None) -> None:
        """Without a spec, only the cells that are already locked go on."""
        super().__init__(context)
        self._spec = spec

    @cached_property
    def _locker(self) -> Locker | None:
        locked = locked_cells(*(plan.plan for plan in self._earlier.plans))
        return Locker(self._spec, self.context, locked) if self._spec else None

    def _status(self, evidence: RunEvidence) -> str:
        if not any(plan.cells for plan in evidence.plans) and not any(host.problem for host in evidence.hosts.values()):
            nothing = FleetError("`only` leaves nothing to run on any of the hosts", "change `only`, or the hosts")
            self._fail(evidence.run.hosts[0], nothing)
            evidence.hosts[evidence.run.hosts[0]].problem = nothing.problem
        return super()._status(evidence)

    async def _work_on(self, host: SavedHost) -> None:
        locker, earlier = self._locker, self._earlier_plans.get(host.name)
        try:
            if group := next((each for each in self._earlier.run.host_groups if each.name == host.name), None):
                worker = GroupWorker(self.context, self._earlier, group, self._plan_numbers)
                await worker.run(locker, self.connect, self._reserved)
                return
            if (
                earlier
                and is_locked(earlier)
                and not earlier.suite
                and not (stopping.next_round(earlier) or profiling.owed(earlier))
                and all(self.context.files.has(file.sha256) for file in earlier.files)
            ):
                return
            if locker and not earlier and not self._draft(locker.spec, host.name, None)[0]:
                return  # `only` leaves this host no cell, and connecting could mean waiting for a scheduler.
            if (
                self._earlier.run.is_pool
                and not (locker or is_locked(earlier))
                and any(map(is_locked, self._earlier.plans))
            ):
                return  # Without the spec, the members that are locked do the work.
            await self._run_plan(host, bool(earlier and locked_cells(earlier.plan)), self._lock)
        finally:
            if locker:
                locker.host_ended(host.name)

    async def _lock(self, agent: Agent, _number: int) -> None:
        if self._locker and not is_locked(self._earlier_plans.get(agent.name)):
            drafts, cells = self._draft(self._locker.spec, agent.name, agent.welcome.facts.arch)
            self.context.progress.report(Working(agent.name, Step.LOCKING))
            problems = await self._locker.lock(agent, drafts, cells)
            self._recorder.plan(make_plan(self._locker.spec, agent.name, drafts, cells), problems)

    def _draft(self, spec: Spec, host: str, arch: str | None) -> tuple[list[Draft], list[Cell]]:
        """Stores the host's cells before they are locked, so that a failed host still shows them. Locks are kept."""
        earlier = self._earlier_plans.get(host)
        locked = {twin_key(cell): cell for cell in locked_cells(earlier.plan)} if earlier else {}
        drafts = spec.cells(host, arch)
        cells = [unlocked_cell(draft, arch, self.context.secrets) for draft in drafts]
        cells = [locked.get(twin_key(cell), cell) for cell in cells]
        self._recorder.plan(make_plan(spec, host, drafts, cells))
        return drafts, cells
