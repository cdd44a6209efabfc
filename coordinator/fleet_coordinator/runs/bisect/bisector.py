"""`fleet bisect`: in each leg, measures the two ends, halves the versions between them, and profiles the neighbours."""

import copy
from dataclasses import dataclass, replace

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.experiments import outcomes
from fleet_coordinator.analysis.experiments.bisection import Bisection, subject_name
from fleet_coordinator.analysis.experiments.descents import Descent
from fleet_coordinator.analysis.experiments.obstacles import check_series
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.catalogue.loading import load_masked
from fleet_coordinator.context import RunContext
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import series_of
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.planning.locking.locker import Locker
from fleet_coordinator.planning.plans import judged_series, unlocked_cell
from fleet_coordinator.progress import ComparingVersions, Step, TryingVersion, Working
from fleet_coordinator.runs.bisect import conda_subjects, subjects
from fleet_coordinator.runs.bisect.commit_legs import CommitLegs, later_leg
from fleet_coordinator.runs.runner import is_locked, locked_cells
from fleet_coordinator.runs.searcher import Searcher, experiment_plan
from fleet_coordinator.spec.settings.projects import Project
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema import records_pb2
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell, Experiment, Pair, Plan, SavedHost
from fleet_proto.series import TIME


@dataclass(frozen=True)
class Place:
    """Where the versions are measured, and with which settings."""

    agent: Agent
    locker: Locker
    draft: Draft
    # The cells that are locked for it, by version.
    cells: dict[str, Cell]


class Bisector(Searcher):
    def __init__(self, context: RunContext, spec: Spec) -> None:
        super().__init__(context)
        self._spec = replace(spec, hosts=list(self._record.hosts), measure=copy.deepcopy(spec.measure))
        if timeout := self._first.timeout_seconds:
            self._spec.measure.timeout_seconds = max(timeout, spec.measure.benchmark_timeout_seconds)
        # Bad input that shows only once the host's platform is known. The run is then deleted.
        self._refusal: InputError | None = None
        # The locked cells, by version.
        plans = (plan.plan for plan in self._earlier.plans if not plan.plan.family)
        self._cells = {cell.variant: cell for cell in locked_cells(*plans)}
        self._sources: SourceContext | None = None
        # For `fleet explain --deep`: the gap's fast and slow cell.
        deepens = self._first.deepens
        explained = load_masked(self._store, deepens.explained).cells if deepens.explained else []
        self._sides = [each.cell for side in (deepens.fast, deepens.slow) for each in explained if each.cell.id == side]
        # The cell of another run whose files and other packages the versions must share.
        surveyed = locked_cells(self._store.load_plan(self._first.survey, 1).plan) if self._first.survey else []
        self._held = next(iter([*self._sides[1:], *surveyed]), None)

    @property
    def _first(self) -> records_pb2.Bisection:
        """The record of the first leg."""
        return self._record.bisection

    async def run(self, saved: dict[str, SavedHost]) -> RunEvidence:
        evidence = await super().run(saved)
        if self._refusal:
            self._recorder.discard()
            raise self.context.secrets.mask_error(self._refusal)
        return evidence

    def _descent(self) -> Descent:
        return Descent(self._store.load(self.id))

    def _leg_record(self, number: int) -> records_pb2.Bisection:
        return self._first.legs[number - 1] if number else self._first

    def _status(self, evidence: RunEvidence) -> str:
        descent = Descent(evidence)
        if descent.failed or any(host.problem for host in evidence.hosts.values()):
            return "partial"
        is_done = descent.is_finished and not any(_lacks_hotspots(descent, leg) for leg in descent.legs)
        return "complete" if is_done else "interrupted"

    async def _work_on(self, host: SavedHost) -> None:
        async with self._connected(host, self._earlier.hosts[host.name].welcome if self._cells else None) as agent:
            locker = Locker(self._spec, self.context, list(self._cells.values()), self._held)
            try:
                place = Place(agent, locker, self._draft(agent), self._cells)
                await self._list_first_leg(place)
                await self._search_legs(place)
            except InputError as error:
                self._refusal = error

    async def _search_legs(self, place: Place) -> None:
        number = 0
        while self._has_budget(place.agent.name):
            if number > len(self._first.legs):
                if not (narrows := self._descent().next_narrowing):
                    return
                self._first.legs.append(later_leg(narrows, self._leg_record(narrows.leg)))
            if not self._leg_record(number).path and number:
                await self._list_later_leg(place, number)
            self._recorder.amend(self._record)
            if self._leg_record(number).versions:
                await self._search(place, number)
            number += 1

    async def _search(self, place: Place, number: int) -> None:
        record, host = self._leg_record(number), place.agent.name
        if not (leg := self._descent().legs[number]).experiments:
            await self._compare(place, leg, leg.ends, record.versions[0], record.versions[-1])
            if record.series:
                _check_series(self._descent().first.ends)
        while self._has_budget(host) and (leg := (descent := self._descent()).legs[number]).status == "unfinished":
            if not descent.is_unfinished(leg):
                return
            await self._try_next_version(place, leg)
        if self._has_budget(host) and _lacks_hotspots(descent := self._descent(), leg := descent.legs[number]):
            await self._compare(place, leg, leg.pair_plan(*leg.neighbours), *leg.neighbours)
        for culprit in (each for each in self._descent().culprits if each.leg.number == number and each.commit):
            if not record.HasField("diff"):
                await (await self._commit_legs(place)).read_diff(record, culprit)
                self._recorder.amend(self._record)

    def _drafts(self, agent: Agent) -> list[Draft]:
        return self._spec.cells(agent.name, agent.welcome.facts.arch)

    def _is_locked(self, plan: PlanEvidence | None) -> bool:
        return is_locked(plan)

    async def _store_plan(self, place: Place, plan: Plan, problems: dict[str, Problem]) -> None:
        self._recorder.plan(plan, problems)

    def _draft(self, agent: Agent) -> Draft:
        """Returns the cell to bisect: the chosen variant, at the first point of the matrix or at that of the gap."""
        record, arch = self._first, agent.welcome.facts.arch
        for draft in (draft for draft in self._drafts(agent) if draft.variant == record.variant):
            if not self._sides or unlocked_cell(draft, arch, self.context.secrets).matrix == self._sides[1].matrix:
                settings = draft.settings.with_layer({"requests": dict.fromkeys(record.deepens.companions)})
                if record.benchmark:
                    settings = settings.with_layer({"benchmark": record.benchmark, "select": None})
                return replace(draft, matrix={}, settings=settings)
        raise InputError(f"`only` keeps {record.variant} off {agent.name}", "choose another --host or --variant")

    async def _commit_legs(self, place: Place) -> CommitLegs:
        name = self._first.package
        released = {each.version: cell for cell in self._sides for each in cell.lock.packages if each.name == name}
        if self._sources is None:
            async with self._reserved(place.agent, 0):
                self._sources = await place.locker.sources(place.agent, place.draft)
        return CommitLegs(self.context, self._sources, released | self._cells)

    async def _list_first_leg(self, place: Place) -> None:
        record, agent = self._first, place.agent
        if record.versions:
            return
        if record.library.package or (record.package and not (record.project or record.good.startswith("=="))):
            self.context.progress.report(Working(agent.name, Step.LISTING_VERSIONS, subject_name(record)))
            async with self._reserved(agent, 0):
                settings = place.draft.settings.with_layer({"requests": {record.package: None}})
                sources = await place.locker.sources(agent, replace(place.draft, settings=settings))
            if record.package:
                conda_subjects.recognise(record, place.draft.settings, sources)
            if record.conda_name:
                await conda_subjects.fill_range(record, place.draft.settings, sources)
            else:
                subjects.fill_range(record, await subjects.find_releases(record, sources))
            if not record.repo:
                return
        elif not (record.project or record.package):
            record.project = self.context.secrets.mask_urls(subjects.project_of(place.draft).origin)
        legs = await self._commit_legs(place)
        try:
            await (legs.check(record.repo) if record.repo else legs.list_commits(record, None))
        except HostError:
            raise
        except FleetError as error:
            raise InputError(error.message, error.hint, error.last_lines) from None

    async def _list_later_leg(self, place: Place, number: int) -> None:
        """What the earlier legs found stands, so a leg whose commits cannot be listed only says why."""
        record = self._leg_record(number)
        record.obstacle = ""
        try:
            await (await self._commit_legs(place)).list_commits(record, self._descent().legs[record.narrows.leg])
        except HostError:
            raise
        except FleetError as failure:
            error = self.context.secrets.mask_error(failure)
            record.obstacle = "; ".join(filter(None, [error.message, *error.last_lines[-1:], error.hint]))

    async def _lock(self, place: Place, leg: int, *versions: str) -> tuple[list[Cell], dict[str, Problem]]:
        """Locks a cell for each version. All other packages keep the good end's versions where they can."""
        record, draft, secrets = self._leg_record(leg), place.draft, self.context.secrets

        def draft_of(version: str) -> Draft:
            if version in place.cells:
                return replace(draft, variant=version)
            if not record.project:
                return replace(draft, variant=version, settings=subjects.with_version(record, draft.settings, version))
            project = Project.parse(secrets.reveal(record.project))
            # --repo alone stands in for the spec's project. A package that was named is only one of its packages.
            first = self._first
            is_beside = bool(first.deepens.explanation or not first.project)
            settings = subjects.with_commit(record, project, draft.settings, version, is_beside)
            return replace(draft, variant=version, settings=settings)

        wanted = list(dict.fromkeys(filter(None, [record.narrows.before, record.versions[0], *versions])))
        drafts, arch = list(map(draft_of, wanted)), place.agent.welcome.facts.arch
        cells = [place.cells.get(each.variant) or unlocked_cell(each, arch, secrets) for each in drafts]
        self.context.progress.report(Working(place.agent.name, Step.LOCKING))
        problems = await place.locker.lock(place.agent, drafts, cells, may_skip=len(versions) > 2)
        place.cells.update({cell.variant: cell for cell in cells if cell.HasField("recipe")})
        return [cells[wanted.index(version)] for version in versions], problems

    async def _compare(
        self, place: Place, leg: Bisection, stored: PlanEvidence | None, before: str, after: str
    ) -> None:
        """Measures two versions against each other: first the range's ends, and last the two neighbours."""
        agent, record = place.agent, self._leg_record(leg.number)
        number = stored.plan.number if stored else next(self._plan_numbers)
        async with self._reserved(agent, number):
            if not self._is_locked(stored):
                cells, problems = await self._lock(place, leg.number, before, after)
                if record.project and not (record.is_sifted or problems):
                    await (await self._commit_legs(place)).sift(record, cells)
                    self._recorder.amend(self._record)
                pair = Pair(kind="variant", primary=True, baseline=cells[0].id, candidate=cells[1].id)
                pair.series = _series_of_pair(str(leg.series) if leg.number else leg.record.series, place.draft)
                plan = Plan(number=number, host=agent.name, cells=cells, pairs=[pair], measure=self._spec.measure)
                plan.leg, plan.measure.rounds = leg.number, 0
                # The ends are profiled only if they are also the neighbours.
                plan.measure.profile &= leg.ends is not stored or len(record.versions) == 2
                await self._store_plan(place, plan, problems)
            await self._measure(agent, number, _next_round_of_pair, ComparingVersions(agent.name, before, after))

    async def _try_next_version(self, place: Place, leg: Bisection) -> None:
        agent, version = place.agent, leg.next_version
        assert version
        stored = leg.experiments.get(version)
        number = stored.plan.number if stored else next(self._plan_numbers)
        async with self._reserved(agent, number):
            if not stored:
                cells, problems = await self._lock(place, leg.number, leg.versions[0], leg.versions[-1], version)
                experiment = Experiment(by_means=leg.gap.statistic == "mean", expected_gap=leg.expected_gap)
                experiment.series = str(leg.series)
                # Among commits, each step is searched for, so a small one is worth more rounds.
                experiment.least_part = outcomes.LEAST_PART if leg.record.project else 0
                cells = cells if leg.good_is_fast else [cells[1], cells[0], cells[2]]
                plan = experiment_plan(number, cells, experiment, self._spec.measure)
                plan.leg = leg.number
                await self._store_plan(place, plan, problems)
            low, high = leg.bounds
            await self._measure(agent, number, outcomes.next_round, TryingVersion(agent.name, version, high - low - 1))


def _lacks_hotspots(descent: Descent, leg: Bisection) -> bool:
    if leg.status != "found" or not descent.is_worth_searching(leg):
        return False
    last = leg.pair_plan(*leg.neighbours)
    return bool(not last or _next_round_of_pair(last) or profiling.owed(last))


def _series_of_pair(wanted: str, draft: Draft) -> str:
    """A pair that names no series is judged by its time, and may have brief trials."""
    usual = judged_series(draft, draft)[0]
    return usual if not wanted or (wanted == str(TIME) and not usual) else wanted


def _check_series(ends: PlanEvidence | None) -> None:
    """Refuses ends that lack the series that --metric named. Only their trials can tell."""
    if ends and (lacking := _lacking_series(ends)):
        check_series(series_of(ends.plan.pairs[0]), [lacking], f"version {lacking.cell.variant}")


def _next_round_of_pair(plan: PlanEvidence) -> list[str]:
    """Measures until the pair has a verdict, ignoring the spec's budget, since the search cannot go on without it."""
    return stopping.unfinished_cells(plan) if len(plan.alive()) == 2 and not _lacking_series(plan) else []


def _lacking_series(plan: PlanEvidence) -> CellEvidence | None:
    """Returns a cell whose first trials all lack the series that the pair is judged by."""
    series = series_of(plan.plan.pairs[0])
    return next((cell for cell in plan.alive() if len(cell.trials) > 1 and series not in cell.series), None)
