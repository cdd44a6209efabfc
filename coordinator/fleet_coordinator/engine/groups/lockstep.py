"""Runs the first member's plan as any host's, and each of its rounds on all members at once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from copy import deepcopy

from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.context import RunContext
from fleet_coordinator.engine.groups.meetings import Conductor, all_or_none
from fleet_coordinator.engine.groups.members import Member, MemberLost
from fleet_coordinator.engine.jobs import MAX_LOSSES_PER_JOB
from fleet_coordinator.engine.plans import ShipTracers
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.hosts.agent import Agent, Disconnected
from fleet_coordinator.hosts.jobs import with_secrets
from fleet_coordinator.logs import log
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Finished, Job, Round, Seat, Trial
from fleet_proto.schema.evidence_pb2 import PROFILER_MEMORY, PROFILER_SOURCES, PURPOSE_TIMING, Problem
from fleet_proto.schema.records_pb2 import JobRecord

_NOT_LOCKED = Problem(message="its packages were never locked", hint="resume the run where its spec is")


class GroupRunner(Member):
    def __init__(
        self,
        context: RunContext,
        seats: Sequence[tuple[Agent, PlanEvidence]],
        ship_tracers: ShipTracers,
        next_round: Callable[[PlanEvidence], list[str]] = stopping.next_round,
    ) -> None:
        """`seats` has each member's agent and plan, in the order of their ranks."""
        super().__init__(context, *seats[0], ship_tracers, next_round)
        self._members = [self, *(Member(context, *seat, ship_tracers) for seat in seats[1:])]
        self._conductor = Conductor(self._members)

    async def run(self) -> None:
        await all_or_none(member.settle() for member in self._members)
        self._share_failures()
        await all_or_none(member.prepare() for member in self._members)
        self._share_failures()
        await self._when_built(self._run_steps)

    def _twin(self, member: Member, cell: str) -> CellEvidence:
        return list(member.evidence.cells.values())[list(self._evidence.cells).index(cell)]

    def _share_failures(self) -> None:
        """A cell that any member could not lock or build fails for the whole group."""
        for cell, own in self._evidence.cells.items():
            for member in self._members[1:]:
                twin = self._twin(member, cell)
                twin.problem = twin.problem or (None if twin.cell.HasField("recipe") else _NOT_LOCKED)
                if twin.problem and not own.problem:
                    own.problem = deepcopy(twin.problem)
                    own.problem.message = f"{'' if twin.failed_trial else f'{member.title}: '}{twin.problem.message}"
                    self._context.recorder.cell_failed(self._plan.number, cell, own.problem)
                    self._report_failure(own, FleetError.from_problem(own.problem))

    async def _run_job(self, record: JobRecord, make: Callable[[], Job]) -> None:
        if not record.purpose or record.profiler == PROFILER_SOURCES:
            return await super()._run_job(record, make)
        rounds = [await self._round_for(member, record, make().round) for member in self._members]
        if problem := next(filter(None, (trial.tracer_problem for each in rounds for trial in each.trials)), ""):
            # No member's program could run without the others', so only the reason is stored.
            for trial in rounds[0].trials:
                trial.tracer_problem = problem
            return await super()._run_job(record, lambda: Job(round=rounds[0]))
        for _ in range(MAX_LOSSES_PER_JOB):
            lost = await self._try_round(record, rounds)
            await all_or_none(member.settle() for member in self._members)
            for member in (each for each in self._members if each.finished.outcome == Finished.OUTCOME_FAILED):
                with member.naming():
                    raise FleetError.from_problem(member.finished.problem)
            await all_or_none(member.prepare() for member in self._members)
            if self.finished.outcome == Finished.OUTCOME_COMPLETE:
                return None
            log.warning("member lost", host=self._agent.name, member=lost.title)
        with lost.naming():
            raise HostError(
                f"its agent, host or link went down {MAX_LOSSES_PER_JOB} times in one round",
                "look for the cause in the host's system log",
            )

    async def _round_for(self, member: Member, record: JobRecord, made: Round) -> Round:
        """Turns the first member's round into one of this member's own cells."""
        if member is self:
            return made
        twins = [self._twin(member, trial.cell) for trial in made.trials]
        tracers = {}
        if record.profiler == PROFILER_MEMORY:
            with member.naming():
                tracers = await self._ship_tracers(self._context, member.agent, [twin.cell for twin in twins])
        for trial, twin in zip(made.trials, twins, strict=True):
            trial.cell, trial.watch_gpus = twin.cell.id, twin.process is None or twin.uses_gpu
            trial.map_process = trial.map_process or (twin.process is None and record.purpose == PURPOSE_TIMING)
            trial.recipe.CopyFrom(with_secrets(twin.cell.recipe, self._context.secrets))
            trial.ClearField("tracer")
            trial.MergeFrom(tracers.get(trial.cell, Trial()))
        return made

    async def _try_round(self, record: JobRecord, rounds: Sequence[Round]) -> Member:
        """Runs the round once, and ends it on all members if one is lost. Returns that member, or else the first."""
        jobs: dict[Member, asyncio.Task[Finished]] = {}
        has_started = {member: asyncio.Event() for member in self._members}

        async def watch(member: Member) -> None:
            await has_started[member].wait()
            with member.naming(), contextlib.suppress(Disconnected):
                if (await asyncio.shield(jobs[member])).outcome == Finished.OUTCOME_COMPLETE:
                    return
            raise MemberLost(member)

        async def conduct() -> None:
            # Every coordinator takes the machines in this order, so that no two can wait for each other.
            held = set()
            for member in sorted(self._members, key=lambda each: (each.agent.welcome.lock_id, each.rank)):
                lock = member.agent.welcome.lock_id
                own, job = deepcopy(record), Job(round=rounds[member.rank])
                own.cells[:] = [trial.cell for trial in job.round.trials]
                job.round.seat.CopyFrom(self._seat(member, shares_lock=lock in held))
                held.add(lock)
                jobs[member] = member.start(own, job)
                has_started[member].set()
                await member.began.wait()
            for place, trial in enumerate(rounds[0].trials):
                await self._conductor.conduct(place, trial.recipe.HasField("window"))

        for member in self._members:
            member.forget_round()
        try:
            async with self._in_turn():
                await all_or_none([conduct(), *map(watch, self._members)])
        except MemberLost as loss:
            return loss.member
        finally:
            for task in jobs.values():
                task.cancel()
            await asyncio.gather(*jobs.values(), return_exceptions=True)
        return self

    @contextlib.asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        """Waits as any host's round does, for all of the members' kernels at once."""
        kernels = {member.agent.welcome.facts.boot_id for member in self._members if self._takes_turns}
        async with contextlib.AsyncExitStack() as stack:
            for boot_id in sorted(kernels):
                await stack.enter_async_context(self._context.machine_turns.turn(boot_id))
            if any(member.is_on_coordinator for member in self._members):
                await stack.enter_async_context(self._context.measurement_lock.measuring())
            yield

    def _seat(self, member: Member, shares_lock: bool) -> Seat:
        is_on_loopback = len({each.agent.welcome.network_id for each in self._members}) == 1
        return Seat(rank=member.rank, size=len(self._members), shares_lock=shares_lock, is_on_loopback=is_on_loopback)
