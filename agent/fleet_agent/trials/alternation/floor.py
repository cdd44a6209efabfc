"""Lets one side run at a time, and notices a side that may be waiting for one that is stopped."""

from __future__ import annotations

import asyncio
import time
from typing import Any, Awaitable, Callable, TypeVar

from fleet_agent.processes import procfs
from fleet_agent.trials.alternation.sides import Obstacle, Side
from fleet_proto.schema.agent_pb2 import Fallback

T = TypeVar("T")

# A step is overdue after this many seconds, plus this many times the longest such step of any side.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 2.0, 3
# An overdue side counts as blocked if it uses less than this fraction of a CPU for this long.
_IDLE, _IDLE_SECONDS = 0.05, 0.5


class Floor:
    def __init__(self, sides: list[Side]) -> None:
        self._sides = sides
        # The side that is not stopped.
        self.holder: Side | None = None
        # The seconds of the longest step so far, by the step's name.
        self._longest: dict[str, float] = {}

    def pause(self, side: Side) -> None:
        if side.is_live and not side.trial.pause():
            raise Obstacle(Fallback.CAUSE_UNSTOPPABLE, side)

    def clear(self) -> None:
        if self.holder:
            self.pause(self.holder)
        self.holder = None

    async def run(self, side: Side, name: str, step: Callable[[], Awaitable[T]]) -> T:
        """Runs a step of one side, with all others stopped."""
        if self.holder is not side:
            self.clear()
            self.holder = side
        began, task = time.monotonic(), asyncio.ensure_future(step())
        try:
            patience = _PATIENCE_SECONDS + _PATIENCE_FACTOR * self._longest.get(name, 0)
            await asyncio.wait([task], timeout=min(patience, side.context.trial.timeout_seconds / 3))
            if not task.done():
                await self._watch(side, task)
            return await task
        finally:
            task.cancel()
            self._longest[name] = max(self._longest.get(name, 0), time.monotonic() - began)
            if not side.is_live and side.may_be_disturbed is None:
                # Even with no other side left, this one may have lost a connection while it was stopped for them.
                side.may_be_disturbed = side.is_ready or side.context.shares_setup or any(map(_has_run, self._sides))

    async def _watch(self, side: Side, task: asyncio.Future[Any]) -> None:
        """If the side sleeps, ends the other sides, which frees any lock or port of theirs, and lets the step end."""
        others = [other for other in self._sides if other is not side and _has_run(other) and other.trial.pids()]
        seconds = min(_IDLE_SECONDS, side.context.trial.timeout_seconds / 6)
        while others and side.trial.pids() and not task.done():
            before = procfs.cpu_seconds(side.trial.pids())
            await asyncio.wait([task], timeout=seconds)
            is_idle = procfs.cpu_seconds(side.trial.pids()) - before < _IDLE * seconds
            if is_idle and side.is_live and not task.done():
                side.may_be_disturbed = True
                await asyncio.gather(*(other.trial.aclose() for other in others))
                await task
                raise Obstacle(Fallback.CAUSE_BLOCKED, side)


def _has_run(side: Side) -> bool:
    """Whether the side is live, and has run measured code that could stand in another side's way."""
    return side.is_live and (side.is_ready or side.context.shares_setup)
