"""Runs a sweep: each side's one process serves many benchmarks, and the sides take turns in each of them."""

from __future__ import annotations

import asyncio
import contextlib
import random
import time
from functools import partial

from fleet_agent.host.facts import boot_id
from fleet_agent.host.folders import remove
from fleet_agent.host.logins import Login
from fleet_agent.probe.messages import Turn
from fleet_agent.running_job import RunningJob
from fleet_agent.trials import failures
from fleet_agent.trials.alternation import cycles, room
from fleet_agent.trials.alternation.floor import Floor
from fleet_agent.trials.alternation.sides import Obstacle, Side
from fleet_agent.trials.context import TrialContext, prepare
from fleet_agent.trials.output.report import figure_series
from fleet_agent.trials.workloads.suites import SweepTrial
from fleet_proto.errors import FleetError, as_text
from fleet_proto.schema.agent_pb2 import Alternation, Event, Fallback
from fleet_proto.schema.evidence_pb2 import PURPOSE_SWEEP, TrialFailure, TrialResult
from fleet_proto.series import TIME

# Without an alternation, each side takes this one turn.
_WHOLE = Alternation(turn_seconds=0.02, fewest_cycles=1)
# A relay's cycles are so short that it may have this many times the fewest.
_RELAYED_CYCLES = 4


class SweepRunner:
    """A benchmark that ends a process fails, and new processes go on with the rest."""

    def __init__(self, job: RunningJob, logins: list[Login]) -> None:
        self._job, self._logins, self._round = job, logins, job.request.round
        self._alternates = bool(self._round.alternations)
        self._alternation = self._round.alternations[0] if self._alternates else Alternation(cells=[""])
        if not self._alternates:
            self._alternation.MergeFrom(_WHOLE)
        self._trials: list[SweepTrial] = []
        self._boot_id = boot_id()

    async def run(self) -> None:
        waiting = list(self._round.benchmarks)
        while waiting:
            async with contextlib.AsyncExitStack() as stack:
                contexts = await self._start(waiting, stack)
                await self._time(waiting.pop(0), contexts)
                while waiting and not any(trial.has_exited for trial in self._trials):
                    await self._time(waiting.pop(0), contexts)
                await asyncio.gather(*(trial.stop() for trial in self._trials if not trial.has_exited))

    async def _start(self, benchmarks: list[str], stack: contextlib.AsyncExitStack) -> list[TrialContext]:
        contexts = []
        for trial, login in zip(self._round.trials, self._logins):
            contexts.append(prepare(self._job, trial, login))
            stack.callback(remove, contexts[-1].places.scratch)
        contexts = room.shared_out(contexts, self._alternation)
        self._trials = [SweepTrial(context, list(benchmarks)) for context in contexts]
        for each in self._trials:
            stack.push_async_callback(each.aclose)

        async def start(trial: SweepTrial) -> None:
            await trial.start()
            self._pause(trial)

        await asyncio.gather(*map(start, self._trials))
        return contexts

    def _pause(self, trial: SweepTrial) -> None:
        if self._alternates:
            trial.pause()

    async def _time(self, benchmark: str, contexts: list[TrialContext]) -> None:
        sides, obstacle = [], None
        for trial, context in zip(self._trials, contexts):
            trial.go_to_next()
            result = TrialResult(
                cell=context.trial.cell, benchmark=context.secrets.mask_known(benchmark), purpose=PURPOSE_SWEEP
            )
            result.trial, result.boot_id, result.started = context.trial.id, self._boot_id, time.time()
            sides.append(Side(trial, context, result, self._alternation))
        try:
            for group in [sides] if self._alternates else ([side] for side in random.sample(sides, len(sides))):
                await self._take_turns(group)
        except Obstacle as met:
            obstacle = met
        for side, trial in zip(sides, self._trials):
            side.result.seconds = time.time() - side.result.started
            await self._fill(side, trial, obstacle)
        if obstacle:
            await asyncio.gather(*(trial.aclose() for trial in self._trials))
        for side in sides:
            self._job.emit(Event(result=side.result))

    async def _take_turns(self, sides: list[Side]) -> None:
        floor = Floor(sides)
        trials = {side: trial for side in sides for trial in self._trials if side.trial is trial}
        for side in random.sample(sides, len(sides)):
            side.is_started = True
            await floor.run(side, "ready", side.trial.ready)
            side.is_ready = True
            if side.trial.is_over:
                self._pause(trials[side])
        if len(sides) == 2 and all(trial.can_relay for trial in trials.values()):
            floor.clear()
            await self._relay(sides)
        elif _all_live(sides):
            await self._cycle(sides, floor)
        for side in sides:
            await floor.run(side, "tear down", trials[side].tear_down)
            self._pause(trials[side])

    async def _cycle(self, sides: list[Side], floor: Floor) -> None:
        cpu = -1
        for cycle, order in enumerate(cycles.orders(sides, self._alternation)):
            seconds = cycles.turn_seconds(sides, self._alternation)
            for side in (side for side in order if side.is_live):
                turn, is_repeat = side.turn._replace(seconds=seconds, cpu=cpu), floor.holder is side
                taken = await floor.run(side, "turn", partial(side.trial.take_short_turn, turn))
                cpu = taken.cpu
                side.add(taken, cycle, is_repeat)
            if not _all_live(sides):
                return

    async def _relay(self, sides: list[Side]) -> None:
        """Lets the two probes take their turns by themselves. probe/workloads/relays.py says how."""
        trials, alternation = self._trials, self._alternation
        leader, cpu = random.choice(trials), max(trial.cpu for trial in trials)
        turn = Turn(alternation.most_seconds, alternation.fewest_cycles, cpu=cpu)
        most = _RELAYED_CYCLES * alternation.fewest_cycles

        async def relay(side: Side, own: SweepTrial, other: SweepTrial) -> None:
            told = turn._replace(batons=[own.baton, other.baton], most_samples=most if own is leader else 0)
            side.samples[TIME] = samples = list(await own.relay(told))
            if own.is_over:
                raise Obstacle(Fallback.CAUSE_FAILED, side)
            own.turns.cycles.extend(range(len(samples)))
            own.turns.samples.extend([1] * len(samples))
            own.pause()

        tasks = [asyncio.ensure_future(relay(*each)) for each in zip(sides, trials, reversed(trials))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    @staticmethod
    async def _fill(side: Side, trial: SweepTrial, obstacle: Obstacle | None) -> None:
        result, ending, secrets = side.result, trial.ending, side.context.secrets
        if ending and "skipped" in ending:
            result.skipped = secrets.mask(as_text(ending["skipped"]))
        elif ending and "error" in ending:
            message = " ".join(as_text(ending["error"]["message"]).replace(" {when}", "", 1).split())
            problem = secrets.mask_error(FleetError(message, ending["error"]["hint"])).problem
            result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_RAISED, problem=problem))
        elif ending and "figure" in ending:
            result.series.append(figure_series(result.benchmark, ending["figure"]))
        elif obstacle and not (trial.has_exited and obstacle.fallback.cell == side.cell):
            problem = FleetError("the benchmark could not take turns with the other side").problem
            result.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NOT_STARTED, problem=problem))
        elif ending:
            result.batch = trial.batch
            result.turns.CopyFrom(trial.turns)
            for name, values in side.samples.items():
                result.series.add(name=str(name), samples=values)
        else:
            outcome = await trial.stop()
            excess = outcome.execution.exit_report.excess_memory
            result.failure.CopyFrom(failures.describe(side.context, outcome.execution, outcome.wording, excess))


def _all_live(sides: list[Side]) -> bool:
    return all(side.is_live for side in sides)
