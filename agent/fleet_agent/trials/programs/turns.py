"""A program's trial that alternates with others. The program runs once, and is stopped at the end of each turn."""

from __future__ import annotations

import resource
import time

from fleet_agent.probe.messages import Turn
from fleet_agent.processes import procfs
from fleet_agent.processes.claims import claims, is_ordinary_path
from fleet_agent.trials.programs.timing import WholeProgram
from fleet_agent.trials.steps import ShortTurn, TurnTaker
from fleet_proto.schema.agent_pb2 import Fallback

# A program that sleeps for this fraction of its rehearsal is not busy throughout.
_MOST_ASLEEP = 0.05
_EXIT_SECONDS = 0.002


class AlternatingProgram(WholeProgram, TurnTaker):
    can_run_whole = True

    async def start(self) -> None:
        await super().start()
        self._has_begun = self._is_over = False
        self._claims: set[str] = set()
        # For each look at the rehearsal: its time, and whether all threads were asleep.
        self._looks: list[tuple[float, bool]] = []

    def _look_at_rehearsal(self, pids: list[int]) -> None:
        super()._look_at_rehearsal(pids)
        self._claims |= claims(pids)
        self._looks.append((time.monotonic(), procfs.is_asleep(self._execution.pids)))

    def obstacle(self) -> Fallback.Cause.ValueType:
        if self._rehearsal_is_next_turn:
            return Fallback.CAUSE_LONG_REHEARSAL if self._ended_well() else Fallback.CAUSE_UNSPECIFIED
        # A GPU goes on with its queued work while the program is stopped.
        if self._mapper.report.uses_gpu:
            return Fallback.CAUSE_USES_GPU
        looks = self._looks
        sleeps = [now - before for (before, _), (now, is_asleep) in zip(looks, looks[1:]) if is_asleep]
        is_busy = len(sleeps) < 2 or sum(sleeps) < _MOST_ASLEEP * (looks[-1][0] - looks[0][0])
        return Fallback.CAUSE_UNSPECIFIED if is_busy else Fallback.CAUSE_SLEEPS

    def claims(self) -> set[str]:
        # Two builds in one folder of the host, for example, would spoil each other's files.
        written = filter(is_ordinary_path, self._mapper.report.files)
        return {*self._claims, *written, str(self._context.folder), *self._context.collected_patterns()}

    async def warm_up(self, turn: Turn, times_alone: bool) -> None:
        if self._rehearsal_is_next_turn or not times_alone:
            return
        self._launch_untimed(loads_probe=False)
        await self._wait()
        if self._ended_well():
            used = resource.struct_rusage(self._execution.exit_report.resources)
            self.turns.alone_seconds = used.ru_utime + used.ru_stime
            self._undo_untimed()
        else:
            self._keep_untimed()

    async def take_short_turn(self, turn: Turn) -> ShortTurn:
        """Only the turn in which the program ends has samples."""
        if self._rehearsal_is_next_turn:
            self._is_over = True
            return ShortTurn(await self.take_turn(turn))
        if not self._has_begun:
            self._has_begun = True
            self._launch(self._context, loads_probe=False, starts_stopped=True)
            await self._execution.until_stopped()
            self._meter.start()
        execution = self._execution
        execution.resume()
        await execution.until(seconds=turn.seconds)
        # No signal stops a process that is exiting, so the rest of its exit must count as its own time.
        while execution.is_running() and all(map(procfs.is_exiting, execution.pids()[:1])):
            await execution.until(seconds=_EXIT_SECONDS)
        if execution.is_running():
            pids = execution.pids()
            self.turns.has_children |= len(pids) > 1 or procfs.ended_childrens_faults(pids) > 0
            self.turns.stops += 1
            self.turns.stops_asleep += procfs.is_asleep(execution.pids)
            return ShortTurn({})
        self._is_over = True
        await self._wait()
        self._meter.stop(calls=1)
        return ShortTurn(self._samples())

    def pause(self) -> bool:
        return self._execution.pause() if self._has_begun else True

    def pids(self) -> list[int]:
        return self._execution.pids() if self._has_begun else []

    @property
    def is_over(self) -> bool:
        return self._is_over
