"""Folds the events of a plan into its cells' evidence. The engine does this live, and the store afterwards."""

import copy
from dataclasses import dataclass, field

from fleet_coordinator.evidence import hidden_packages
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.suites import SuiteEvidence, is_whole_suite
from fleet_proto.schema.agent_pb2 import Event, Fallback, File, Finished
from fleet_proto.schema.evidence_pb2 import PURPOSE_LISTING, PURPOSE_PROFILE, PURPOSE_SWEEP, PURPOSE_TIMING, TrialResult
from fleet_proto.schema.records_pb2 import JobRecord, Plan


@dataclass
class PlanEvidence:
    plan: Plan
    # By the cell's id.
    cells: dict[str, CellEvidence]
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    # The number of complete rounds of timing.
    rounds: int = 0
    # How long timing has held the machine, interrupted rounds included. The count starts again when a cell joins
    # late, because it was repaired before a resume.
    seconds: float = 0
    # Whether the plan may end after any round, which its intervals must allow for.
    is_sequential: bool = False
    # Present if the cells are those of a whole suite. Such a plan has sweeps in place of rounds.
    suite: SuiteEvidence | None = None
    _timed_cells: set[str] = field(default_factory=set)
    # The results so far of each unfinished job, by the job's id.
    _pending_results: dict[str, list[TrialResult]] = field(default_factory=dict)

    @classmethod
    def empty(cls, plan: Plan) -> "PlanEvidence":
        suite = SuiteEvidence() if any(map(is_whole_suite, plan.cells[:1])) else None
        return cls(plan, {cell.id: CellEvidence(cell) for cell in plan.cells}, suite=suite)

    def add_job(self, job: JobRecord) -> None:
        self.jobs[job.id] = copy.deepcopy(job)
        self._pending_results[job.id] = []
        self.is_sequential = self.is_sequential or job.is_sequential
        for fallback in job.fallbacks:
            self.fall_back(fallback, job.round)
        if job.purpose == PURPOSE_TIMING and not self._timed_cells.issuperset(job.cells):
            self._timed_cells.update(job.cells)
            self.seconds = 0

    def fall_back(self, fallback: Fallback, first_round: int = 0) -> None:
        for cell in fallback.cells:
            self.cells[cell].fall_back(copy.deepcopy(fallback), first_round)

    def add(self, job: JobRecord, event: Event) -> None:
        if event.HasField("result"):
            self._pending_results.setdefault(job.id, []).append(event.result)
            if event.result.gpus_at_work:
                self.cells[event.result.cell].gpus_at_work = list(event.result.gpus_at_work)
        elif event.HasField("trial_began") and job.purpose == PURPOSE_TIMING:
            self.cells[event.trial_began.cell].retry_server()
        elif event.HasField("benchmarks") and self.suite:
            self.suite.add_listing(event.benchmarks)
        elif event.HasField("fallback"):
            self.fall_back(event.fallback)
        elif event.HasField("kernels"):
            self.cells[event.kernels.cell].kernels = event.kernels
        elif event.HasField("collected"):
            self.cells[event.collected.cell].collected = event.collected
        elif event.HasField("process"):
            self.cells[event.process.cell].process = event.process
        elif event.HasField("ops"):
            self.cells[event.ops.cell].trace = event.ops
        elif event.profile.stuck:
            self.cells[event.profile.cell].stuck = event.profile
        elif event.HasField("sources"):
            self.cells[event.sources.cell].sources = {source.file: source for source in event.sources.files}
        elif event.profile.subject:
            self.cells[event.profile.cell].other_profiles[event.profile.subject] = event.profile
        elif event.profile.of_first_call:
            self.cells[event.profile.cell].first_call_profile = event.profile
        elif event.HasField("profile"):
            self.cells[event.profile.cell].profile = event.profile
            self.cells[event.profile.cell].samplings += 1
        elif event.HasField("finished"):
            self._finish(job, event.finished)

    def _finish(self, job: JobRecord, finished: Finished) -> None:
        results = self._pending_results.pop(job.id, [])
        # A host that goes down kills its trials, which is no fault of their cells.
        is_lost = finished.outcome == Finished.OUTCOME_LOST
        is_complete = finished.outcome == Finished.OUTCOME_COMPLETE
        if job.purpose == PURPOSE_SWEEP and self.suite:
            # Each benchmark's result stands by itself, so an unfinished sweep counts as far as it came.
            for result in (result for result in results if not (is_lost and result.HasField("failure"))):
                self.suite.add_result(self.cells[result.cell], job.round, result)
            self.rounds, self.seconds = job.round, self.seconds + finished.seconds
            return
        for result in (result for result in results if result.HasField("failure") and not is_lost):
            cell = self.cells[result.cell]
            if job.purpose == PURPOSE_PROFILE:
                cell.profile_failures[job.profiler] = result.failure
            elif cell.forgives(result):
                cell.was_killed, is_complete = True, False
            else:
                cell.problem, cell.failed_trial = result.failure.problem, result
        if job.purpose == PURPOSE_LISTING:
            self._fail_hidden_packages()
        if job.purpose != PURPOSE_TIMING:
            return
        self.seconds += finished.seconds
        if is_complete:
            self.rounds += 1
            for result in (result for result in results if not result.HasField("failure")):
                self.cells[result.cell].add_trial(job.round, result)
        self._fail_hidden_packages()

    def _fail_hidden_packages(self) -> None:
        maps = {name: known.process for name, known in self.cells.items() if known.process}
        mapped = (known for known in self.alive() if known.process and known.process.hidden)
        for known in (known for known in mapped if known.trials or self.suite):
            known.problem = hidden_packages.problem_of(known.cell, list(self.plan.cells), maps)
            if known.problem:
                known.trials, known.long_trials = {}, {}

    def retry_servers(self) -> None:
        """For a plan that is resumed. Once a cell's next trial has begun, its events say the same."""
        for cell in self.cells.values():
            cell.retry_server()

    def unfinished_jobs(self) -> list[JobRecord]:
        return [self.jobs[job] for job in self._pending_results]

    def attempts(self, job: JobRecord) -> int:
        """Counts how often this build or round has been sent before. Builds have no `purpose`, so match their cells."""
        return sum(
            (other.purpose, other.profiler, other.round) == (job.purpose, job.profiler, job.round)
            and (bool(job.purpose) or other.cells == job.cells)
            for other in self.jobs.values()
        )

    @property
    def is_budget_spent(self) -> bool:
        """Every cell gets its first trial, however small the budget."""
        measure = self.plan.measure
        is_spent = self.seconds - measure.earlier_seconds >= measure.budget_seconds
        return is_spent and all(cell.trials for cell in self.alive())

    @property
    def files(self) -> list[File]:
        return [file for cell in self.cells.values() for file in cell.files]

    def alive(self) -> list[CellEvidence]:
        """Returns the cells that have not failed."""
        return [cell for cell in self.cells.values() if cell.problem is None]
