"""Takes the trials of one alternation through their steps, and fills in their results."""

from __future__ import annotations

import asyncio
import itertools
import resource
import time
from functools import partial

from fleet_agent.probe.usage import Meter, from_rusage
from fleet_agent.trials.alternation import cycles, room
from fleet_agent.trials.alternation.floor import Floor
from fleet_agent.trials.alternation.shared_files import PreparedFiles
from fleet_agent.trials.alternation.sides import Obstacle, Side
from fleet_agent.trials.driver import record, whole_turn
from fleet_proto.errors import as_text
from fleet_proto.schema.agent_pb2 import Alternation, Fallback
from fleet_proto.schema.evidence_pb2 import Usage


class Group:
    def __init__(self, sides: list[Side], alternation: Alternation) -> None:
        """`sides` are in the order of their set-ups."""
        self._sides, self._alternation = sides, alternation
        self._reference = next(side for side in sides if side.cell == alternation.cells[0])
        self._floor = Floor(sides)
        self._cycles = itertools.count()
        self._is_timed = self._reference.context.mode == "time"
        # Measures the machine, and the agent's own use of it, while the sides take turns.
        self._meter = Meter(
            {cpu for side in sides for cpu in side.context.cpus},
            pids=list,
            counters=lambda: from_rusage(resource.getrusage(resource.RUSAGE_SELF), time.monotonic()),
        )

    async def run(self) -> Fallback | None:
        """Returns what stood in the way of turns, if anything. The sides that have no outcome must then run whole."""
        try:
            gpus = await self._reference.context.gpus() if self._is_timed else []
            for side in self._sides:
                side.result.gpus_before.extend(gpus)
            others = [side for side in self._sides if side is not self._reference]
            for first in range(0, len(others), room.MOST_LIVE - 1):
                batch = others[first : first + room.MOST_LIVE - 1]
                await self._prepare([side for side in self._sides if side in batch or side is self._reference])
                await self._take_turns([self._reference, *batch])
                await self._stop(batch if batch[-1] is not others[-1] else [*batch, self._reference])
            self._share_machine_counters()
            return None
        except Obstacle as obstacle:
            await self._salvage()
            return obstacle.fallback
        finally:
            await asyncio.gather(*(side.trial.aclose() for side in self._sides))

    async def _prepare(self, batch: list[Side]) -> None:
        """Starts the sides at once, and then gives each its set-up, first call and warm-up with the others stopped."""
        new = [side for side in batch if not side.is_started]
        self._floor.clear()
        await asyncio.gather(*map(self._start, new))
        if self._reference.context.shares_setup:
            await self._set_up_together(new)
        for side in new:
            await self._floor.run(side, "ready", side.trial.ready)
            side.is_ready = True
            cause = side.trial.obstacle() if side.is_live else Fallback.CAUSE_UNSPECIFIED
            if cause:
                raise Obstacle(cause, side)
            self._check_claims(side, batch)
            warm_up = partial(side.trial.warm_up, side.turn, self._alternation.times_alone)
            await self._floor.run(side, "warm up", warm_up)
            if side.is_live and side.context.trial.map_process:
                side.prepared = PreparedFiles(side.context, side.trial.read_files(), side.result.started)
            if side is not new[-1] and side.context.trial.map_process:
                count = sum(each.is_ready for each in batch)
                if room.is_gpu_crowded(side.result.gpus_before, await side.context.gpus(), count):
                    raise Obstacle(Fallback.CAUSE_GPU_MEMORY, side)

    async def _start(self, side: Side) -> None:
        side.result.started = time.time()
        await side.trial.start()
        side.is_started = True
        self._floor.pause(side)

    async def _set_up_together(self, sides: list[Side]) -> None:
        cpus = asyncio.Semaphore(max(2, room.idle_cpus([side.context for side in sides])))

        async def set_up(side: Side) -> None:
            async with cpus:
                await side.trial.set_up()
                side.trial.pause()

        await asyncio.gather(*map(set_up, sides))

    @staticmethod
    def _check_claims(side: Side, batch: list[Side]) -> None:
        side.claims = side.trial.claims() if side.is_live else set()
        for other in (other for other in batch if other is not side and other.is_live):
            # A program writes its files while the others run, so even equal content could be read half written.
            overwritten = other.prepared.overwritten(not side.trial.can_run_whole) if other.prepared else ()
            for shared in (*sorted(side.claims & other.claims), *overwritten):
                raise Obstacle(Fallback.CAUSE_SHARED, side, side.context.secrets.mask(as_text(shared)))

    async def _take_turns(self, batch: list[Side]) -> None:
        # The warm-up is no turn, so the side that had the last one is stopped too.
        self._floor.clear()
        self._meter.start()
        cpu = -1
        for order in cycles.orders(batch, self._alternation):
            cycle, seconds = next(self._cycles), cycles.turn_seconds(batch, self._alternation)
            for side in (side for side in order if side.is_live):
                is_repeat = self._floor.holder is side
                turn = side.turn._replace(seconds=seconds, cpu=cpu)
                taken = await self._floor.run(side, "turn", partial(side.trial.take_short_turn, turn))
                cpu = taken.cpu
                side.add(taken, cycle, is_repeat)
        self._meter.stop(calls=0)

    async def _stop(self, sides: list[Side]) -> None:
        self._floor.clear()
        if not any(side.result.gpus_before for side in sides):
            await asyncio.gather(*map(self._stop_one, sides))
            return
        # One at a time, since a side's memory on a GPU may be known only from what its exit frees.
        for side in sides:
            await self._stop_one(side)

    async def _stop_one(self, side: Side, took_turns: bool = True) -> None:
        side.outcome = await side.trial.stop()
        side.result.seconds = time.time() - side.result.started
        side.result.gpus_after.extend(await side.context.gpus() if self._is_timed else [])
        record(side.context, side.samples, side.outcome, side.result)
        if took_turns:
            side.result.turns.CopyFrom(side.trial.turns)

    async def _salvage(self) -> None:
        """Finishes what need not be run again: sides that have ended by themselves, and rehearsed programs."""
        has_begun = self._meter.usage() or any(side.is_started and side.trial.pids() for side in self._sides)
        for side in (side for side in self._sides if not side.outcome):
            if side.may_be_disturbed is not None and side.trial.is_over:
                await self._stop_one(side)
            elif side.is_ready and side.trial.can_run_whole and not has_begun:
                side.samples = await side.trial.take_turn(whole_turn(side.context.trial))
                await self._stop_one(side, took_turns=False)

    def _share_machine_counters(self) -> None:
        """A side's readings of the machine also cover the other sides' turns. This gives it the share of its own."""
        machine = self._meter.usage() or {}
        usages = [side.result.usage for side in self._sides if side.result.usage.wall_seconds]
        ours = machine["user_seconds"] + machine["system_seconds"] + sum(map(_cpu_seconds, usages))
        ours += sum(side.result.load.client_cpu_seconds for side in self._sides if side.result.load.shares_cpus)
        for usage in usages:
            share = usage.wall_seconds / max(machine["wall_seconds"], usage.wall_seconds)
            usage.busy_seconds = _cpu_seconds(usage) + share * max(0, machine.get("busy_seconds", 0) - ours)
            usage.stolen_seconds = share * machine.get("stolen_seconds", 0)
            usage.throttled_seconds = share * machine.get("throttled_seconds", 0)


def _cpu_seconds(usage: Usage) -> float:
    return usage.user_seconds + usage.system_seconds
