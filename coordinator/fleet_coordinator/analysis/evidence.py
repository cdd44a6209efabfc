"""A run's events, folded into what is known of each cell. The engine folds them live, and the store afterwards."""

from dataclasses import dataclass, field
from statistics import median

from fleet_proto.agent_pb2 import Event, Finished, Welcome
from fleet_proto.evidence_pb2 import PURPOSE_PROFILE, PURPOSE_TIMING, OpTrace, Problem, ProcessMap, TrialResult
from fleet_proto.records_pb2 import Cell, JobRecord, Plan, Run


def samples(trial: TrialResult, series: str) -> list[float]:
    return next((list(found.samples) for found in trial.series if found.name == series), [])


@dataclass
class CellEvidence:
    cell: Cell
    # The good trials of complete rounds, by round.
    trials: dict[int, TrialResult] = field(default_factory=dict)
    problem: Problem | None = None
    # The trial that gave the problem, if one did.
    failed_trial: TrialResult | None = None
    process: ProcessMap | None = None
    trace: OpTrace | None = None
    profile_problem: Problem | None = None

    def typical(self, series: str) -> float | None:
        """The median of the trials' medians."""
        figures = [median(found) for trial in self.trials.values() if (found := samples(trial, series))]
        return median(figures) if figures else None


class PlanEvidence:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.cells = {cell.id: CellEvidence(cell) for cell in plan.cells}
        # Complete rounds of timing.
        self.rounds = 0
        # How long timing has held the machine, interrupted rounds included.
        self.seconds = 0.0
        self._unfinished: dict[str, list[TrialResult]] = {}

    def add(self, job: JobRecord, event: Event) -> None:
        if event.HasField("result"):
            self._unfinished.setdefault(job.id, []).append(event.result)
        elif event.HasField("process"):
            self.cells[event.process.cell].process = event.process
        elif event.HasField("ops"):
            self.cells[event.ops.cell].trace = event.ops
        elif event.HasField("finished"):
            self._finish(job, event.finished)

    def _finish(self, job: JobRecord, finished: Finished) -> None:
        results = self._unfinished.pop(job.id, [])
        complete = finished.outcome == Finished.OUTCOME_COMPLETE
        if job.purpose == PURPOSE_TIMING:
            self.seconds += finished.seconds
            self.rounds += complete
        # A host that goes down kills its trials, which says nothing of their cells.
        for result in results if finished.outcome != Finished.OUTCOME_LOST else []:
            cell = self.cells[result.cell]
            if not result.HasField("failure"):
                if complete and job.purpose == PURPOSE_TIMING:
                    cell.trials[job.round] = result
            elif job.purpose == PURPOSE_PROFILE:
                cell.profile_problem = result.failure.problem
            else:
                cell.problem, cell.failed_trial = result.failure.problem, result


@dataclass
class HostEvidence:
    name: str
    # None if its agent was never reached.
    welcome: Welcome | None = None
    problem: Problem | None = None


@dataclass
class RunEvidence:
    run: Run
    status: str
    started: float
    # None while it runs, or if its coordinator died.
    ended: float | None
    hosts: dict[str, HostEvidence]
    plans: list[PlanEvidence]
