"""`fleet bisect`: measures the two ends, halves the versions between them, and profiles the two neighbours."""

from dataclasses import replace
from functools import partial

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.experiments import outcomes
from fleet_coordinator.analysis.experiments.bisection import Bisection, subject_name
from fleet_coordinator.analysis.experiments.obstacles import check_series
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.context import RunContext
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import series_of
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.planning.locking.locker import Locker
from fleet_coordinator.planning.plans import judged_series, unlocked_cell
from fleet_coordinator.progress import ComparingVersions, Step, TryingVersion, Working
from fleet_coordinator.runs.bisect import subjects
from fleet_coordinator.runs.driver import PreparedRun
from fleet_coordinator.runs.runner import is_locked, locked_cells, run_record
from fleet_coordinator.runs.searcher import Searcher, experiment_plan
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema import records_pb2
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell, Experiment, Pair, Plan, SavedHost
from fleet_proto.series import TIME


def prepare_bisection(spec: Spec, record: records_pb2.Bisection, budget: float, secrets: Secrets) -> PreparedRun:
    record.variant = record.variant or spec.baseline
    if record.variant not in spec.variants:
        hint = suggest(record.variant, spec.variants, "variants")
        raise InputError(f"the spec has no variant `{record.variant}`", hint)
    run = run_record(replace(spec, hosts=spec.hosts[:1]), secrets)
    run.budget_seconds = budget
    run.bisection.CopyFrom(record)
    return PreparedRun(run, secrets, partial(Bisector, spec=spec))


class Bisector(Searcher):
    def __init__(self, context: RunContext, spec: Spec) -> None:
        super().__init__(context)
        self._spec = replace(spec, hosts=list(self._record.hosts))
        # Bad input that shows only once the host's platform is known. The run is then deleted.
        self._refusal: InputError | None = None
        # The locked cells, by version.
        self._cells = {cell.variant: cell for cell in locked_cells(*(plan.plan for plan in self._earlier.plans))}

    async def run(self, saved: dict[str, SavedHost]) -> RunEvidence:
        evidence = await super().run(saved)
        if self._refusal:
            self._recorder.discard()
            raise self.context.secrets.mask_error(self._refusal)
        return evidence

    def _state(self) -> Bisection:
        return Bisection(self._store.load(self.id))

    def _status(self, evidence: RunEvidence) -> str:
        state = Bisection(evidence)
        if state.status == "failed" or any(host.problem for host in evidence.hosts.values()):
            return "partial"
        return "interrupted" if state.status == "unfinished" or self._lacks_hotspots(state) else "complete"

    @staticmethod
    def _lacks_hotspots(state: Bisection) -> bool:
        if state.status != "found":
            return False
        last = state.pair_plan(*state.neighbours)
        return bool(not last or _next_round_of_pair(last) or profiling.owed(last))

    async def _work_on(self, host: SavedHost) -> None:
        async with self._connected(host, self._earlier.hosts[host.name].welcome if self._cells else None) as agent:
            locker = Locker(self._spec, self.context, list(self._cells.values()))
            draft = self._draft(agent)
            if draft is None or not await self._list_versions(agent, locker, draft):
                return
            versions = self._record.bisection.versions
            if not (state := self._state()).experiments:
                await self._compare(agent, locker, draft, state.ends, versions[0], versions[-1])
                if self._record.bisection.series and not self._check_series(self._state().ends):
                    return
            while self._has_budget(agent.name) and (state := self._state()).status == "unfinished":
                await self._try_next_version(agent, locker, draft, state)
            if self._has_budget(agent.name) and self._lacks_hotspots(state := self._state()):
                await self._compare(agent, locker, draft, state.pair_plan(*state.neighbours), *state.neighbours)

    def _draft(self, agent: Agent) -> Draft | None:
        """Returns the cell to bisect: the chosen variant, at the first point of the spec's matrix."""
        variant = self._record.bisection.variant
        drafts = self._spec.cells(agent.name, agent.welcome.facts.arch)
        draft = next((replace(draft, matrix={}) for draft in drafts if draft.variant == variant), None)
        if draft is None:
            self._refusal = InputError(f"`only` keeps {variant} off {agent.name}", "choose another --host or --variant")
        return draft

    async def _list_versions(self, agent: Agent, locker: Locker, draft: Draft) -> bool:
        record = self._record.bisection
        if not record.versions:
            self.context.progress.report(Working(agent.name, Step.LISTING_VERSIONS, subject_name(record)))
            async with self._reserved(agent, 0):
                settings = subjects.with_version(record, draft.settings, "0")
                sources = await locker.sources(agent, replace(draft, settings=settings))
            try:
                subjects.fill_range(record, await subjects.find_releases(record, sources))
            except InputError as error:
                self._refusal = error
                return False
            self._recorder.amend(self._record)
        return True

    async def _lock(
        self, agent: Agent, locker: Locker, draft: Draft, *versions: str
    ) -> tuple[list[Cell], dict[str, Problem]]:
        """Locks a cell for each version. All other packages keep the good end's versions where they can."""
        record = self._record.bisection
        wanted = list(dict.fromkeys([record.versions[0], *versions]))
        drafts = [replace(draft, variant=v, settings=subjects.with_version(record, draft.settings, v)) for v in wanted]
        arch = agent.welcome.facts.arch
        cells = [self._cells.get(each.variant) or unlocked_cell(each, arch, self.context.secrets) for each in drafts]
        self.context.progress.report(Working(agent.name, Step.LOCKING))
        problems = await locker.lock(agent, drafts, cells)
        self._cells |= {cell.variant: cell for cell in cells if cell.HasField("recipe")}
        return [cells[wanted.index(version)] for version in versions], problems

    async def _compare(
        self, agent: Agent, locker: Locker, draft: Draft, stored: PlanEvidence | None, before: str, after: str
    ) -> None:
        """Measures two versions against each other: first the range's ends, and last the two neighbours."""
        number = stored.plan.number if stored else next(self._plan_numbers)
        async with self._reserved(agent, number):
            if not is_locked(stored):
                cells, problems = await self._lock(agent, locker, draft, before, after)
                pair = Pair(kind="variant", primary=True, baseline=cells[0].id, candidate=cells[1].id)
                pair.series = self._series_of_pair(draft)
                plan = Plan(number=number, host=agent.name, cells=cells, pairs=[pair], measure=self._spec.measure)
                plan.measure.rounds = 0
                # The ends are profiled only if they are also the neighbours.
                plan.measure.profile &= number > 1 or len(self._record.bisection.versions) == 2
                self._recorder.plan(plan, problems)
            await self._measure(agent, number, _next_round_of_pair, ComparingVersions(agent.name, before, after))

    def _series_of_pair(self, draft: Draft) -> str:
        """A pair that names no series is judged by its time, and may have brief trials."""
        wanted, usual = self._record.bisection.series, judged_series(draft, draft)[0]
        return usual if not wanted or (wanted == str(TIME) and not usual) else wanted

    def _check_series(self, ends: PlanEvidence | None) -> bool:
        """Returns whether the ends have the series that --metric named. Only their trials can tell."""
        if ends and (lacking := _lacking_series(ends)):
            try:
                check_series(series_of(ends.plan.pairs[0]), [lacking], f"version {lacking.cell.variant}")
            except InputError as error:
                self._refusal = error
        return self._refusal is None

    async def _try_next_version(self, agent: Agent, locker: Locker, draft: Draft, state: Bisection) -> None:
        version = state.next_version
        assert version
        stored = state.experiments.get(version)
        number = stored.plan.number if stored else next(self._plan_numbers)
        async with self._reserved(agent, number):
            if not stored:
                cells, problems = await self._lock(agent, locker, draft, state.versions[0], state.versions[-1], version)
                experiment = Experiment(by_means=state.gap.statistic == "mean", expected_gap=state.expected_gap)
                experiment.series = str(state.series)
                cells = cells if state.good_is_fast else [cells[1], cells[0], cells[2]]
                self._recorder.plan(experiment_plan(number, cells, experiment, self._spec.measure), problems)
            low, high = state.bounds
            await self._measure(agent, number, outcomes.next_round, TryingVersion(agent.name, version, high - low - 1))


def _next_round_of_pair(plan: PlanEvidence) -> list[str]:
    """Measures until the pair has a verdict, ignoring the spec's budget, since the search cannot go on without it."""
    return stopping.unfinished_cells(plan) if len(plan.alive()) == 2 and not _lacking_series(plan) else []


def _lacking_series(plan: PlanEvidence) -> CellEvidence | None:
    """Returns a cell whose first trials all lack the series that the pair is judged by."""
    series = series_of(plan.plan.pairs[0])
    return next((cell for cell in plan.alive() if len(cell.trials) > 1 and series not in cell.series), None)
