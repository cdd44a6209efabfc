"""`fleet bisect`: measures the two ends, halves the versions between them, and profiles the two neighbours."""

from dataclasses import replace

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.experiments import outcomes
from fleet_coordinator.analysis.experiments.bisection import Bisection, subject_name
from fleet_coordinator.analysis.statistics import pairs
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent, reconnect_seconds
from fleet_coordinator.planning.locking.locker import Locker
from fleet_coordinator.planning.plans import judged_series, unlocked_cell
from fleet_coordinator.progress import Progress
from fleet_coordinator.runs.bisect import subjects
from fleet_coordinator.runs.runner import run_record
from fleet_coordinator.runs.searcher import Searcher, experiment_plan
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_coordinator.store.recorder import Recorder
from fleet_coordinator.store.store import Store
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema import records_pb2
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell, Experiment, Pair, Plan, SavedHost


class Bisector(Searcher):
    def __init__(self, store: Store, recorder: Recorder, spec: Spec, secrets: Secrets, progress: Progress) -> None:
        super().__init__(store, recorder, secrets, progress)
        self._spec = replace(spec, hosts=list(self._record.hosts))
        # Found only once the host's platform is known.
        self._refusal: InputError | None = None
        planned = (cell for plan in self._earlier.plans for cell in plan.plan.cells)
        self._cells = {cell.variant: cell for cell in planned if cell.HasField("recipe")}

    @classmethod
    def for_new_run(
        cls,
        spec: Spec,
        record: records_pb2.Bisection,
        budget: float,
        store: Store,
        secrets: Secrets,
        progress: Progress,
    ) -> "Bisector":
        reconnect_seconds()
        record.variant = record.variant or spec.baseline
        if record.variant not in spec.variants:
            raise InputError(
                f"the spec has no variant `{record.variant}`", suggest(record.variant, spec.variants, "variants")
            )
        run = run_record(replace(spec, hosts=spec.hosts[:1]), secrets)
        run.budget_seconds = budget
        run.bisection.CopyFrom(record)
        return cls(store, store.begin_run(run), spec, secrets, progress)

    async def run(self, saved: dict[str, SavedHost]) -> None:
        await super().run(saved)
        if self._refusal:
            self._recorder.discard()
            raise self.context.secrets.mask_error(self._refusal)

    def _state(self) -> Bisection:
        return Bisection(self._store.load(self.id))

    def _status(self) -> str:
        state = self._state()
        if state.status == "failed" or any(host.problem for host in state.evidence.hosts.values()):
            return "partial"
        return "interrupted" if state.status == "unfinished" or self._lacks_hotspots(state) else "complete"

    @staticmethod
    def _lacks_hotspots(state: Bisection) -> bool:
        last = state.pair_plan(*state.neighbours) if state.status == "found" else None
        return state.status == "found" and bool(not last or _next_round_of_pair(last) or profiling.owed(last))

    async def _work_on(self, host: SavedHost) -> None:
        before = self._earlier.hosts[host.name].welcome
        async with self._reached(host, before.facts if before and self._cells else None) as agent:
            locker = Locker(self._spec, self.context, list(self._cells.values()))
            draft = self._draft(agent)
            if draft is None or not await self._list_versions(agent, locker, draft):
                return
            versions = self._record.bisection.versions
            if not (state := self._state()).experiments:
                await self._compare(agent, locker, draft, state.ends, versions[0], versions[-1])
            while self._has_budget(agent.name) and (state := self._state()).status == "unfinished":
                await self._try(agent, locker, draft, state)
            if self._has_budget(agent.name) and self._lacks_hotspots(state := self._state()):
                await self._compare(agent, locker, draft, state.pair_plan(*state.neighbours), *state.neighbours)

    def _draft(self, agent: Agent) -> Draft | None:
        """At the first point of any matrix."""
        variant = self._record.bisection.variant
        drafts = self._spec.cells(agent.name, agent.welcome.facts.arch)
        draft = next((replace(draft, matrix={}) for draft in drafts if draft.variant == variant), None)
        if draft is None:
            self._refusal = InputError(f"`only` keeps {variant} off {agent.name}", "choose another --host or --variant")
        return draft

    async def _list_versions(self, agent: Agent, locker: Locker, draft: Draft) -> bool:
        record = self._record.bisection
        if not record.versions:
            self.context.progress.show(agent.name, f"listing the versions of {subject_name(record)}")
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
        """Each prefers the good end's versions of all other packages."""
        record = self._record.bisection
        wanted = list(dict.fromkeys([record.versions[0], *versions]))
        drafts = [replace(draft, variant=v, settings=subjects.with_version(record, draft.settings, v)) for v in wanted]
        arch = agent.welcome.facts.arch
        cells = [self._cells.get(each.variant) or unlocked_cell(each, arch, self.context.secrets) for each in drafts]
        self.context.progress.show(agent.name, "locking packages")
        problems = await locker.lock(agent, drafts, cells)
        self._cells |= {cell.variant: cell for cell in cells if cell.HasField("recipe")}
        return [cells[wanted.index(version)] for version in versions], problems

    async def _compare(
        self, agent: Agent, locker: Locker, draft: Draft, stored: PlanEvidence | None, before: str, after: str
    ) -> None:
        """Ends that have versions between them need no profiles, unless none of those turns out to run."""
        number = stored.plan.number if stored else next(self._numbers)
        async with self._reserved(agent, number):
            if not (stored and all(cell.HasField("recipe") for cell in stored.plan.cells)):
                cells, problems = await self._lock(agent, locker, draft, before, after)
                pair = Pair(kind="variant", primary=True, baseline=cells[0].id, candidate=cells[1].id)
                pair.series = judged_series(draft, draft)[0]
                plan = Plan(number=number, host=agent.name, cells=cells, pairs=[pair], measure=self._spec.measure)
                plan.measure.rounds = 0
                plan.measure.profile &= number > 1 or len(self._record.bisection.versions) == 2
                self._recorder.plan(plan, problems)
            await self._measure(agent, number, _next_round_of_pair, f"comparing {before} with {after}")

    async def _try(self, agent: Agent, locker: Locker, draft: Draft, state: Bisection) -> None:
        version = state.next_version
        assert version
        stored = state.experiments.get(version)
        number = stored.plan.number if stored else next(self._numbers)
        async with self._reserved(agent, number):
            if not stored:
                cells, problems = await self._lock(agent, locker, draft, state.versions[0], state.versions[-1], version)
                experiment = Experiment(by_means=state.gap.statistic == "mean", expected_gap=state.expected_gap)
                experiment.series = state.series
                cells = cells if state.good_is_fast else [cells[1], cells[0], cells[2]]
                self._recorder.plan(experiment_plan(number, cells, experiment, self._spec.measure), problems)
            low, high = state.bounds
            await self._measure(agent, number, outcomes.next_round, f"trying {version}, of {high - low - 1} left")


def _next_round_of_pair(plan: PlanEvidence) -> list[str]:
    """The search needs the pair's verdict, so it draws on the bisection's budget and not on the spec's."""
    return pairs.unfinished_cells(plan) if len(plan.alive()) == 2 else []
