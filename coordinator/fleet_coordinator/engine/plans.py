"""Runs one plan on its host: ship, build, time, profile. It continues from whatever evidence the plan already has."""

import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fleet_coordinator.analysis import profiling
from fleet_coordinator.analysis.statistics import methods, pairs, stopping, verdicts
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.jobs import PlanJobs
from fleet_coordinator.engine.rounds import round_of
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import fetch
from fleet_coordinator.logs import log
from fleet_coordinator.progress import GapFound, Step, TrialBegan, Working
from fleet_coordinator.wording.names import cell_name, contrasted
from fleet_proto.benchmark_names import is_size
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Event, Job, Trial
from fleet_proto.schema.evidence_pb2 import (
    PROFILER_KERNELS,
    PROFILER_MEMORY,
    PROFILER_OPS,
    PURPOSE_PROFILE,
    PURPOSE_TIMING,
)
from fleet_proto.schema.records_pb2 import Cell, JobRecord
from fleet_proto.series import FIRST_CALL, TIME

_MAX_EARLY_VERDICTS = 5
# One round is too few: a burst of other work can make two equal cells look far apart.
_ROUNDS_BEFORE_EARLY_VERDICT = 2
_TRACING_STEPS = {PROFILER_OPS: Step.TRACING_OPS, PROFILER_KERNELS: Step.TRACING_KERNELS}

# Sends a host the cells' memory tracers, and returns what each cell's trial must know of them.
ShipTracers = Callable[[RunContext, Agent, Sequence[Cell]], Awaitable[dict[str, Trial]]]


class PlanRunner(PlanJobs):
    def __init__(
        self,
        context: RunContext,
        agent: Agent,
        evidence: PlanEvidence,
        ship_tracers: ShipTracers,
        next_round: Callable[[PlanEvidence], list[str]] = stopping.next_round,
    ) -> None:
        super().__init__(context, agent, evidence)
        self._ship_tracers = ship_tracers
        self._next_round = next_round

    async def run(self) -> None:
        await self._follow_unfinished()
        await self._fetch_files()
        await self._when_built(self._run_steps)

    async def _run_steps(self) -> None:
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
        if self._plan.HasField("experiment") or self._plan.family:
            return
        gaps = []
        for pair in (pair for pair in pairs.judged_pairs(self._evidence) if pair.record.primary):
            if pair.checks.is_in_doubt and not will_profile and not verdicts.is_plain(*pair.trials(TIME)):
                continue
            benchmark = pair.sides[1].cell.benchmark
            names = [cell_name(end.cell) for end in pair.sides]
            baseline, candidate = contrasted(end.cell for end in pair.sides) if benchmark else names
            has_first_call = bool(pair.first_call_discrepancy)
            differs = has_first_call and not pair.first_calls_agree
            for series in (FIRST_CALL, TIME) if has_first_call else (pair.series,):
                judgement = pair.judge(series)
                if judgement.shows_gap:
                    gap = GapFound(self._agent.name, baseline, candidate, series, judgement, differs, will_profile)
                    is_of_size = is_size(series, pair.sides[1].unit(series), benchmark)
                    gaps.append(replace(gap, benchmark=benchmark, is_of_size=is_of_size))
        for gap in gaps[:_MAX_EARLY_VERDICTS]:
            self._report(gap)

    async def _run_round(self, record: JobRecord, cells: list[str]) -> None:
        record.cells.extend(random.sample(cells, len(cells)))
        secrets = self._context.secrets
        known_cells = [self._evidence.cells[cell].cell for cell in cells]
        tracers = (
            await self._ship_tracers(self._context, self._agent, known_cells)
            if record.profiler == PROFILER_MEMORY
            else {}
        )

        def make() -> Job:
            made = round_of(self._evidence, record, secrets, self._can_alternate)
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

    def _report_event(self, record: JobRecord, event: Event) -> None:
        def name(cell: str) -> str:
            return cell_name(self._evidence.cells[cell].cell)

        host = self._agent.name
        if self._plan.family and event.HasField("trial_began"):
            return  # The suite reports which benchmark it is at.
        if event.HasField("trial_began") and record.purpose == PURPOSE_PROFILE:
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

    def _trial_began(self, known: CellEvidence) -> TrialBegan:
        """Counts the cell's own rounds, which start again when its method changes."""
        number, evidence = len(known.trials) + 1, self._evidence
        alive = {cell.cell.id for cell in evidence.alive()}
        is_paired = any(pair.primary and {pair.baseline, pair.candidate} <= alive for pair in self._plan.pairs)
        is_judged = is_paired or self._plan.HasField("experiment")
        fewest = pairs.confidence_of(evidence).fewest_rounds if is_judged else stopping.LONE_TRIALS
        return TrialBegan(self._agent.name, cell_name(known.cell), number, self._plan.measure.rounds or fewest)
