"""Runs a round's trials, whole or alternating. Trials that could not alternate are run again whole."""

from __future__ import annotations

import contextlib
from typing import Awaitable, Callable

from fleet_agent.host.folders import remove
from fleet_agent.host.logins import Login
from fleet_agent.libraries.identities import Libraries
from fleet_agent.running_job import RunningJob
from fleet_agent.trials import runner
from fleet_agent.trials.alternation import room
from fleet_agent.trials.alternation.group import Group
from fleet_agent.trials.alternation.sides import Side
from fleet_agent.trials.context import TrialContext, prepare
from fleet_agent.trials.kinds import create_turn_taker
from fleet_agent.trials.sweeps import SweepRunner
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Alternation, Event, Fallback, Recipe, Trial
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING, TrialFailure

# The failures that a port, a lock, a file or the GPU of another live trial can cause.
_CONTAGIOUS = TrialFailure.KIND_RAISED, TrialFailure.KIND_EXITED, TrialFailure.KIND_SIGNALLED
# Covers the calls that were timed alone.
_EARLY_CALLS = 10


class RoundRunner:
    def __init__(self, job: RunningJob, login_for: Callable[[Recipe], Awaitable[Login]], libraries: Libraries) -> None:
        self._job, self._login_for, self._libraries = job, login_for, libraries

    async def run(self) -> None:
        waiting, alternations = list(self._job.request.round.trials), self._job.request.round.alternations
        if self._job.request.round.benchmarks:
            await SweepRunner(self._job, [await self._login_for(trial.recipe) for trial in waiting]).run()
            return
        while waiting:
            alternation = next((each for each in alternations if waiting[0].cell in each.cells), None)
            if alternation:
                await self._alternate([trial for trial in waiting if trial.cell in alternation.cells], alternation)
                waiting = [trial for trial in waiting if trial.cell not in alternation.cells]
            else:
                await self._run_whole(waiting.pop(0))

    async def _run_whole(self, trial: Trial) -> bool:
        """Returns whether the trial succeeded."""
        login = await self._login_for(trial.recipe)
        if trial.wanted_sources:
            await runner.send_sources(self._job, trial, login)
            return True
        if trial.tracer_problem:
            runner.send_missing_tracer(self._job, trial)
            return True
        return not (await runner.run_trial(self._job, trial, login, self._libraries)).HasField("failure")

    async def _alternate(self, trials: list[Trial], alternation: Alternation) -> None:
        with contextlib.ExitStack() as stack:
            contexts = await self._prepare(trials, stack)
            if contexts is None:
                for trial in trials:
                    await self._run_whole(trial)
                return
            contexts = room.shared_out(contexts, alternation)
            sides = [
                Side(create_turn_taker(context), context, runner.begin(self._job, context.trial), alternation)
                for context in contexts
            ]
            fallback = await Group(sides, alternation).run()

            # Only a trial of its own can tell whether a side's failure was the fault of the others.
            doubted = [side for side in sides if _may_be_innocent(side)]
            for side in doubted:
                if await self._run_whole(_as_far_as(side)):
                    fallback = fallback or _after_failure(side)
            for side in (side for side in sides if side not in doubted):
                has_failed, is_spoilt = side.result.HasField("failure"), fallback and side.result.HasField("turns")
                if side.outcome and (has_failed or not is_spoilt):
                    with runner.ending(self._job, side.result):
                        await runner.complete(side.context, side.outcome, side.result, self._libraries)
                else:
                    has_failed = not await self._run_whole(side.context.trial)
                if has_failed and fallback and fallback.cell == side.cell:
                    # The other sides have nothing to fear from a cell that has dropped out.
                    fallback.cause = Fallback.CAUSE_UNSPECIFIED
        if fallback and fallback.cause and trials[0].purpose == PURPOSE_TIMING:
            fallback.cells.extend(alternation.cells)
            self._job.emit(Event(fallback=fallback))

    async def _prepare(self, trials: list[Trial], stack: contextlib.ExitStack) -> list[TrialContext] | None:
        """Returns None if some trial cannot start, which it will report when it is run whole."""
        contexts = []
        for trial in trials:
            login = await self._login_for(trial.recipe)
            try:
                contexts.append(prepare(self._job, trial, login))
            except FleetError:
                return None
            stack.callback(remove, contexts[-1].places.scratch)
        return contexts


def _may_be_innocent(side: Side) -> bool:
    """Whether the side failed, perhaps only because of the others, or of the part of the memory that they took."""
    kind = side.result.failure.kind
    return kind == TrialFailure.KIND_OUT_OF_MEMORY or (kind in _CONTAGIOUS and bool(side.may_be_disturbed))


def _as_far_as(side: Side) -> Trial:
    """Returns the side's trial, lengthened so that it meets a fault that comes only after as many calls again."""
    trial = Trial()
    trial.CopyFrom(side.context.trial)
    if side.calls:
        trial.long_calls = min(max(trial.long_calls, 2 * side.calls + _EARLY_CALLS), 2**32 - 1)
        trial.long_seconds = max(trial.long_seconds, 2 * side.seconds + 1)
    return trial


def _after_failure(side: Side) -> Fallback:
    failure = side.result.failure
    if failure.kind == TrialFailure.KIND_OUT_OF_MEMORY:
        return Fallback(cause=Fallback.CAUSE_MEMORY, cell=side.cell)
    return Fallback(cause=Fallback.CAUSE_FAILED, cell=side.cell, detail=failure.problem.message)
