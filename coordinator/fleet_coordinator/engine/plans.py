"""Runs one plan on its host: ship, build, time, profile. It continues from whatever evidence the plan already has."""

import contextlib
import random
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.statistics import methods, pairs, stopping, verdicts
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.rounds import round_of
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.jobs import follow_job, with_secrets
from fleet_coordinator.hosts.shipping import fetch, ship
from fleet_coordinator.logs import log
from fleet_coordinator.progress import Failed, GapFound, HybridSkipped, Step, TrialBegan, Working
from fleet_coordinator.wording.names import cell_name, full_name, listed
from fleet_deploy.deployer import is_local
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Event, Finished, Job, Trial
from fleet_proto.schema.evidence_pb2 import (
    PROFILER_KERNELS,
    PROFILER_MEMORY,
    PROFILER_OPS,
    PURPOSE_PROFILE,
    PURPOSE_TIMING,
)
from fleet_proto.schema.records_pb2 import Cell, JobRecord
from fleet_proto.series import FIRST_CALL, TIME

_MAX_LOSSES_PER_JOB = 4
_MAX_EARLY_VERDICTS = 5
# One round is too few: a burst of other work can make two equal cells look far apart.
_ROUNDS_BEFORE_EARLY_VERDICT = 2
_TRACING_STEPS = {PROFILER_OPS: Step.TRACING_OPS, PROFILER_KERNELS: Step.TRACING_KERNELS}

# Sends a host the cells' memory tracers, and returns what each cell's trial must know of them.
ShipTracers = Callable[[RunContext, Agent, Sequence[Cell]], Awaitable[dict[str, Trial]]]


class _NodeChanged(Exception):
    """After a lost link, the scheduler allocated another node, so the plan's files must be shipped and built again."""


class PlanRunner:
    def __init__(
        self,
        context: RunContext,
        agent: Agent,
        evidence: PlanEvidence,
        ship_tracers: ShipTracers,
        next_round: Callable[[PlanEvidence], list[str]] = stopping.next_round,
    ) -> None:
        self._context = context
        self._agent = agent
        self._evidence = evidence
        self._ship_tracers = ship_tracers
        self._next_round = next_round
        self._plan = evidence.plan
        self._report = context.progress.report
        self._folder = agent.welcome.folder
        self._shares_this_machine = is_local(agent.host) or agent.welcome.facts.boot_id == _own_boot_id()

    async def run(self) -> None:
        for record in self._evidence.unfinished_jobs():
            await self._follow(record, None)
        await self._fetch_files()
        while True:
            with contextlib.suppress(_NodeChanged):
                self._folder = self._agent.welcome.folder
                await self._run_steps()
                return

    async def _run_steps(self) -> None:
        await ship(self._context, self._agent, [cell.cell for cell in self._evidence.alive()])
        for key in dict.fromkeys(cell.cell.recipe.environment.key for cell in self._evidence.alive()):
            await self._build([cell for cell in self._evidence.alive() if cell.cell.recipe.environment.key == key])
        while cells := self._next_round(self._evidence):
            # The second moment is when only the long trials may be left.
            fewest = pairs.confidence_of(self._evidence).fewest_rounds
            if self._evidence.rounds in (_ROUNDS_BEFORE_EARLY_VERDICT, fewest if self._evidence.is_sequential else -1):
                self._report_gaps(will_profile=False)
            record = JobRecord(purpose=PURPOSE_TIMING, round=self._evidence.rounds + 1)
            record.is_sequential = not self._plan.measure.rounds
            record.fallbacks.extend(methods.fallbacks(self._evidence))
            # A change of method starts all cells of its group anew, also those that had been settled.
            alive = {known.cell.id for known in self._evidence.alive()}
            anew = [cell for fallback in record.fallbacks for cell in fallback.cells if cell in alive]
            await self._run_round(record, [*dict.fromkeys(cells + anew)])
        # Do not profile a plan that a search's budget cut short, since its verdicts are not known yet.
        if stopping.next_round(self._evidence) or not profiling.owed(self._evidence):
            return
        self._report_gaps(will_profile=True)
        for profiler in profiling.ORDER:
            if cells := profiling.owed(self._evidence, [profiler]).get(profiler, []):
                await self._run_round(JobRecord(purpose=PURPOSE_PROFILE, profiler=profiler), cells)

    def _report_gaps(self, will_profile: bool) -> None:
        """Reports verdicts early, so that a user who wants no more can press Ctrl-C, which keeps them."""
        if self._plan.HasField("experiment"):
            return
        gaps = []
        for pair in (pair for pair in pairs.judged_pairs(self._evidence) if pair.record.primary):
            if pair.checks.is_in_doubt and not will_profile and not verdicts.is_plain(*pair.trials(TIME)):
                continue
            baseline, candidate = (cell_name(end.cell) for end in pair.sides)
            has_first_call = bool(pair.first_call_discrepancy)
            differs = has_first_call and not pair.first_calls_agree
            for series in (FIRST_CALL, TIME) if has_first_call else (pair.series,):
                judgement = pair.judge(series)
                if judgement.shows_gap:
                    gaps.append(
                        GapFound(self._agent.name, baseline, candidate, series, judgement, differs, will_profile)
                    )
        for gap in gaps[:_MAX_EARLY_VERDICTS]:
            self._report(gap)

    async def _build(self, cells: list[CellEvidence]) -> None:
        environment = with_secrets(cells[0].cell.recipe, self._context.secrets).environment
        record = JobRecord(cells=[cell.cell.id for cell in cells])
        try:
            await self._run_job(record, lambda: Job(build=environment))
        except HostError:
            raise
        except FleetError as error:
            for cell in cells:
                cell.problem = error.problem
                self._context.recorder.cell_failed(self._plan.number, cell.cell.id, error.problem)
                self._report_failure(cell, error)

    async def _run_round(self, record: JobRecord, cells: list[str]) -> None:
        record.cells.extend(random.sample(cells, len(cells)))
        # Stopping a process tree takes /proc.
        can_alternate = self._agent.welcome.facts.system == "Linux"
        secrets = self._context.secrets
        known_cells = [self._evidence.cells[cell].cell for cell in cells]
        tracers = (
            await self._ship_tracers(self._context, self._agent, known_cells)
            if record.profiler == PROFILER_MEMORY
            else {}
        )

        def make() -> Job:
            made = round_of(self._evidence, record, secrets, can_alternate)
            for trial in made.trials:
                trial.MergeFrom(tracers.get(trial.cell, Trial()))
            return Job(round=made)

        await self._run_job(record, make)
        # A failed trial was reported when it arrived. Report the failures that show only once the round is complete.
        for known in (self._evidence.cells[cell] for cell in cells):
            if known.problem and not known.failed_trial:
                self._report_failure(known, FleetError.from_problem(known.problem))
        await self._fetch_files()

    async def _fetch_files(self) -> None:
        """Fetches the files that trials wrote. A file that is gone from the host is logged, and fails nothing."""
        for file in self._evidence.files:
            try:
                await fetch(self._context, self._agent, file)
            except HostError:
                raise
            except FleetError as error:
                log.warning("file not fetched", host=self._agent.name, file=file.path, reason=error.message)

    async def _run_job(self, record: JobRecord, make: Callable[[], Job]) -> None:
        """Runs a job, and raises its error if it fails. A job that the agent lost is run again under a new id."""
        for _ in range(_MAX_LOSSES_PER_JOB):
            self._check_same_node()
            record.plan, record.id = self._plan.number, f"{self._plan.number}.{len(self._evidence.jobs) + 1}"
            record.attempt = self._evidence.attempts(record) + 1
            self._context.recorder.job(record)
            self._evidence.add_job(record)
            finished = await self._follow(record, make())
            if finished.outcome == Finished.OUTCOME_COMPLETE:
                return
            self._check_same_node()
            if finished.outcome == Finished.OUTCOME_FAILED:
                raise FleetError.from_problem(finished.problem)
            log.warning("job lost", host=self._agent.name, job=record.id)
        raise HostError(
            f"the agent or its host went down {_MAX_LOSSES_PER_JOB} times in one step",
            "look for the cause in the host's system log",
        )

    def _check_same_node(self) -> None:
        if self._agent.welcome.folder != self._folder:
            raise _NodeChanged

    async def _follow(self, record: JobRecord, job: Job | None) -> Finished:
        def on_event(event: Event) -> None:
            self._evidence.add(record, event)
            self._report_event(record, event)

        measures_here = record.purpose and self._shares_this_machine
        gate = self._context.measurement_lock.measuring if measures_here else contextlib.nullcontext
        try:
            return await follow_job(self._context, self._agent, record.id, job, on_event, gate)
        finally:
            self._agent.wait_clock.stop()

    def _report_event(self, record: JobRecord, event: Event) -> None:
        def name(cell: str) -> str:
            return cell_name(self._evidence.cells[cell].cell)

        host = self._agent.name
        if event.HasField("waiting"):
            self._agent.wait_clock.waiting(event.waiting.ahead)
            return
        self._agent.wait_clock.stop()
        if event.HasField("began") and not record.purpose:  # A build has no purpose.
            self._report(Working(host, Step.BUILDING, listed([*map(name, record.cells)], 2)))
        elif event.HasField("trial_began") and record.purpose == PURPOSE_PROFILE:
            step = _TRACING_STEPS.get(record.profiler, Step.SAMPLING)
            self._report(Working(host, step, name(event.trial_began.cell)))
        elif event.HasField("trial_began"):
            self._report(self._trial_began(self._evidence.cells[event.trial_began.cell]))
        elif event.result.HasField("failure") and record.purpose == PURPOSE_TIMING:
            cell = self._evidence.cells[event.result.cell]
            if cell.forgives(event.result):
                self._report(Working(host, Step.REPEATING_KILLED_TRIAL, cell_name(cell.cell)))
            else:
                self._report_failure(cell, FleetError.from_problem(event.result.failure.problem))

    def _report_failure(self, cell: CellEvidence, error: FleetError) -> None:
        if cell.cell.id == self._plan.experiment.hybrid:
            self._report(HybridSkipped(self._agent.name, cell_name(cell.cell), error))
        else:
            self._report(Failed(full_name(cell.cell), error))

    def _trial_began(self, known: CellEvidence) -> TrialBegan:
        """Counts the cell's own rounds, which start again when its method changes."""
        number, evidence = len(known.trials) + 1, self._evidence
        alive = {cell.cell.id for cell in evidence.alive()}
        is_paired = any(pair.primary and {pair.baseline, pair.candidate} <= alive for pair in self._plan.pairs)
        is_judged = is_paired or self._plan.HasField("experiment")
        fewest = pairs.confidence_of(evidence).fewest_rounds if is_judged else stopping.LONE_TRIALS
        return TrialBegan(self._agent.name, cell_name(known.cell), number, self._plan.measure.rounds or fewest)


def _own_boot_id() -> str | None:
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else None
