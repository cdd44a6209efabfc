"""Folds the events of a plan into its cells' evidence. The engine does this live, and the store afterwards."""

from pathlib import Path

from fleet_coordinator.evidence import hidden_packages
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.agent_pb2 import Event, File, Finished
from fleet_proto.schema.evidence_pb2 import (
    PURPOSE_PROFILE,
    PURPOSE_TIMING,
    TrialResult,
)
from fleet_proto.schema.records_pb2 import JobRecord, Plan


class PlanEvidence:
    def __init__(self, plan: Plan, files: Path = Path()) -> None:
        self.plan = plan
        self.cells = {cell.id: CellEvidence(cell, folder=files) for cell in plan.cells}
        # Complete rounds of timing.
        self.rounds = 0
        # How long timing has held the machine, interrupted rounds included. A cell that joins late, because it was
        # repaired before a resume, starts the count afresh.
        self.seconds = 0.0
        self._timed: set[str] = set()
        self.jobs: dict[str, JobRecord] = {}
        # The results so far of each job that has not finished.
        self._open: dict[str, list[TrialResult]] = {}

    def add_job(self, job: JobRecord) -> None:
        self.jobs[job.id] = JobRecord.FromString(job.SerializeToString())
        self._open[job.id] = []
        if job.purpose == PURPOSE_TIMING and not self._timed.issuperset(job.cells):
            self._timed.update(job.cells)
            self.seconds = 0.0

    def add(self, job: JobRecord, event: Event) -> None:
        if event.HasField("result"):
            self._open.setdefault(job.id, []).append(event.result)
            if event.result.gpus_at_work:
                self.cells[event.result.cell].gpus_at_work = event.result.gpus_at_work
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
        elif event.profile.of_first_call:
            self.cells[event.profile.cell].first_call_profile = event.profile
        elif event.HasField("profile"):
            self.cells[event.profile.cell].profile = event.profile
        elif event.HasField("finished"):
            self._finish(job, event.finished)

    def _finish(self, job: JobRecord, finished: Finished) -> None:
        results = self._open.pop(job.id, [])
        # A host that goes down kills its trials, which says nothing of their cells.
        failures = [
            result for result in results if result.HasField("failure") and finished.outcome != Finished.OUTCOME_LOST
        ]
        whole = finished.outcome == Finished.OUTCOME_COMPLETE
        for result in failures:
            cell = self.cells[result.cell]
            if job.purpose == PURPOSE_PROFILE:
                cell.profile_failures[job.profiler] = result.failure
            elif cell.forgives(result):
                cell.was_killed, whole = True, False
            else:
                cell.problem, cell.failed_trial = result.failure.problem, result
        if job.purpose == PURPOSE_TIMING:
            self.seconds += finished.seconds
            self.rounds += whole
            for result in results if whole else []:
                if not result.HasField("failure"):
                    self.cells[result.cell].add_trial(job.round, result)
            self._fail_hidden_packages()

    def _fail_hidden_packages(self) -> None:
        maps = {name: known.process for name, known in self.cells.items() if known.process}
        for known in (known for known in self.alive() if known.process and known.process.hidden and known.trials):
            known.problem = hidden_packages.problem_of(known.cell, list(self.plan.cells), maps)
            if known.problem:
                known.trials, known.long_trials = {}, {}

    def unfinished_jobs(self) -> list[JobRecord]:
        return [self.jobs[job] for job in self._open]

    def attempts(self, job: JobRecord) -> int:
        """How often this same build or round has been sent."""
        return sum(
            (other.purpose, other.profiler, other.round) == (job.purpose, job.profiler, job.round)
            and (bool(job.purpose) or other.cells == job.cells)
            for other in self.jobs.values()
        )

    def unfetched(self) -> list[File]:
        return [file for cell in self.cells.values() for file in cell.files if not (cell.folder / file.sha256).exists()]

    def alive(self) -> list[CellEvidence]:
        return [cell for cell in self.cells.values() if cell.problem is None]
