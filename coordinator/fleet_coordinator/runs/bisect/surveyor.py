"""`fleet bisect` of a suite begins with a survey: an ordinary run of the suite, whose variants are the two ends."""

from fleet_coordinator.analysis.result import conclude
from fleet_coordinator.analysis.suites.hosts import HostSuite
from fleet_coordinator.analysis.suites.results import host_suites
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.sweeps import SweepJobs
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.planning.benchmarks import trial_timeout
from fleet_coordinator.runs.bisect.bisector import Bisector, Place
from fleet_coordinator.runs.runner import is_locked
from fleet_coordinator.runs.suites.sharing import Sharing
from fleet_coordinator.runs.suites.worker import SuiteWorker
from fleet_coordinator.spec.spec import Spec
from fleet_proto.benchmark_names import judged_series
from fleet_proto.schema.records_pb2 import Bisection, Pair, Plan, SavedHost


class NeedlessSurvey(Exception):
    """Only one benchmark is selected. The survey has been deleted, and `record` is the bisection to run instead."""

    def __init__(self, record: Bisection) -> None:
        self.record = record


class Surveyor(Bisector):
    def __init__(self, context: RunContext, spec: Spec, is_new: bool = False) -> None:
        """Only a new survey gives way to the bisection of a single benchmark."""
        super().__init__(context, spec)
        self._is_new = is_new
        self._only_benchmark = ""

    @property
    def _first(self) -> Bisection:
        return self._record.survey

    async def run(self, saved: dict[str, SavedHost]) -> RunEvidence:
        evidence = await super().run(saved)
        if self._only_benchmark:
            self._recorder.discard()
            self._first.benchmark = self._only_benchmark
            raise NeedlessSurvey(self._first)
        return evidence

    def _status(self, evidence: RunEvidence) -> str:
        return "partial" if conclude(evidence).failed else "complete"

    async def _search_legs(self, place: Place) -> None:
        agent, earlier = place.agent, next(iter(self._earlier.plans), None)
        self._record.baseline = self._first.versions[0]
        self._recorder.amend(self._record)
        number = earlier.plan.number if earlier else next(self._plan_numbers)
        async with self._reserved(agent, number):
            if not is_locked(earlier):
                cells, problems = await self._lock(place, 0, self._first.versions[0], self._first.versions[-1])
                pair = Pair(kind="variant", primary=True, baseline=cells[0].id, candidate=cells[1].id)
                plan = Plan(number=number, host=agent.name, cells=cells, pairs=[pair], measure=self._spec.measure)
                self._recorder.plan(plan, problems)
            stored = self._store.load_plan(self.id, number)
            jobs = SweepJobs(self.context, agent, stored)
            await jobs.list_benchmarks()
            suite = HostSuite(stored, self._earlier.plans)
            if self._is_new and len(suite.names) == 1 and any(suite.lines(suite.names[0])):
                # One sweep tells how long its trials may take.
                name = suite.names[0]
                await jobs.sweep(list(stored.cells), [name], suite.timeout_seconds(name))
                self._only_benchmark, self._first.timeout_seconds = name, trial_timeout(suite, name, suite.lines(name))
                return
            self._check_metric(suite.names)
            sharing = Sharing([agent.name], host_suites(self._earlier), self._recorder.plan)
            worker = SuiteWorker(self.context, agent, sharing, self._plan_numbers, self._reserved)
            await worker.run(stored, self._earlier.plans)

    def _check_metric(self, names: list[str]) -> None:
        measured = dict.fromkeys(str(judged_series(name)) for name in names)
        if names and self._first.series not in ("", *measured):
            hint = f"they measure {', '.join(measured)}; to follow another series, --select one benchmark"
            raise InputError(f"--metric: no selected benchmark measures `{self._first.series}`", hint)
