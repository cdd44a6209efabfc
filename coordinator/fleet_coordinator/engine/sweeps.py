"""Runs the jobs of a whole suite's plan: the listing of its benchmarks, and its sweeps."""

import math
from collections.abc import Sequence

from fleet_coordinator.engine.jobs import PlanJobs
from fleet_coordinator.hosts.jobs import with_secrets
from fleet_coordinator.progress import Step, Working
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Alternation, Job, Round, Trial
from fleet_proto.schema.evidence_pb2 import PURPOSE_LISTING, PURPOSE_SWEEP
from fleet_proto.schema.records_pb2 import JobRecord

# A sweep gives each benchmark a few short turns, and more of them while its ratio may lie at the margin.
_TURN_SECONDS, _FEWEST_CYCLES, _MOST_SECONDS = 0.001, 6, 0.02
# The processes cost as much for a few benchmarks as for many. So a few get more cycles, which saves sweeps.
_CYCLES_A_SWEEP, _MOST_SECONDS_A_SWEEP = 60, 0.15
# Listing imports every module of the suite, which may take this many times the limit of one benchmark.
_LISTING_TIMEOUTS = 5


class SweepJobs(PlanJobs):
    async def list_benchmarks(self) -> None:
        await self._follow_unfinished()
        await self._when_built(self._list)

    async def _list(self) -> None:
        assert self._evidence.suite
        listed, timeout = self._evidence.suite.listings, self._plan.measure.benchmark_timeout_seconds
        while cells := [known for known in self._evidence.alive() if known.cell.id not in listed]:
            self._report(Working(self._agent.name, Step.LISTING_BENCHMARKS))
            record = JobRecord(purpose=PURPOSE_LISTING, cells=[known.cell.id for known in cells])
            await self._run_round(record, _LISTING_TIMEOUTS * timeout, Round())
            for known in (known for known in cells if known.problem):
                assert known.problem
                self._report_failure(known, FleetError.from_problem(known.problem))

    async def sweep(self, cells: Sequence[str], benchmarks: Sequence[str], timeout: float) -> None:
        """Runs the benchmarks in one process of each cell. The first cell is the baseline."""
        measure, made = self._plan.measure, Round(benchmarks=map(self._context.secrets.reveal, benchmarks))
        if len(cells) > 1 and self._can_alternate and not measure.whole_trials:
            recipes, margin = [self._evidence.cells[cell].cell.recipe for cell in cells], math.log1p(measure.margin)
            alternation = Alternation(cells=cells, turn_seconds=_TURN_SECONDS, margin=margin, precision=margin)
            alternation.fewest_cycles = max(_FEWEST_CYCLES, _CYCLES_A_SWEEP // len(benchmarks))
            alternation.most_seconds = max(_MOST_SECONDS, _MOST_SECONDS_A_SWEEP / len(benchmarks))
            is_one_python = len({recipe.environment.python.identity for recipe in recipes}) == 1
            alternation.shares_layout = is_one_python and not any(recipe.wrap for recipe in recipes)
            made.alternations.append(alternation)
        record = JobRecord(purpose=PURPOSE_SWEEP, cells=cells)
        await self._when_built(lambda: self._run_round(record, timeout, made))

    async def _run_round(self, record: JobRecord, timeout: float, made: Round) -> None:
        def make() -> Job:
            job = Job(round=made)
            job.round.trials.extend(self._trial(record, cell, timeout) for cell in record.cells)
            return job

        await self._run_job(record, make)

    def _number(self, record: JobRecord) -> None:
        super()._number(record)
        if record.purpose == PURPOSE_SWEEP:
            # What a lost sweep had measured counts, so its repetition is another round.
            record.round = len(self._evidence.jobs) + 1

    def _trial(self, record: JobRecord, cell: str, timeout: float) -> Trial:
        return Trial(
            id=f"{record.id}.{cell[:8]}",
            cell=cell,
            purpose=record.purpose,
            recipe=with_secrets(self._evidence.cells[cell].cell.recipe, self._context.secrets),
            timeout_seconds=timeout,
            memory_bytes=self._plan.measure.memory_bytes,
            map_process=record.purpose == PURPOSE_LISTING,
        )
