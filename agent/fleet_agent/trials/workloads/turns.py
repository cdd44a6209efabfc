"""A workload's trials that alternate with others. A turn is a whole number of calls."""

from __future__ import annotations

import asyncio
import math
from typing import Sequence

from fleet_agent.probe.messages import Order, Report, Turn
from fleet_agent.processes import procfs
from fleet_agent.processes.claims import claims
from fleet_agent.profiling.admission import with_hook
from fleet_agent.profiling.sampling import Sampler
from fleet_agent.trials.steps import Outcome, ShortTurn, TurnTaker
from fleet_agent.trials.workloads.profiles import send_stacks
from fleet_agent.trials.workloads.trial import WorkloadTrial
from fleet_proto.schema.agent_pb2 import Fallback
from fleet_proto.series import TIME

# Any instruction lets a probe go on that waits before its first call.
GO_ON = Turn(seconds=0, fewest_samples=0)
_ALONE_SECONDS = 0.008


class AlternatingWorkload(WorkloadTrial, TurnTaker):
    # The count from before the turns. Many imports run a helper program, which says nothing of the calls.
    _childrens_faults = 0
    _untimed = 0.0

    def _order(self) -> Order:
        return super()._order()._replace(waits_at_start=True, waits_after_setup=self._context.shares_setup)

    def _variables(self) -> dict[str, str]:
        return self._context.variables.values

    async def start(self) -> None:
        self._launch(self._variables())
        await self._execution.until(self._channels.prompted)

    async def set_up(self) -> None:
        await self.take_turn(GO_ON)

    async def ready(self) -> None:
        await self.take_turn(GO_ON)

    async def warm_up(self, turn: Turn, times_alone: bool) -> None:
        alone = await self.take_short_turn(turn._replace(seconds=_ALONE_SECONDS, fewest_samples=int(times_alone)))
        self._childrens_faults = procfs.ended_childrens_faults(self.pids())
        if alone.samples:
            # With a set-up for each call, a wait may have fallen into that.
            times, waited = alone.samples[TIME], 0 if alone.untimed else alone.queued / alone.batch
            self.turns.alone_seconds = min(times) if len(times) > 1 else times[0] - waited

    async def take_short_turn(self, turn: Turn) -> ShortTurn:
        samples = await self.take_turn(turn)
        report, before = self._channels.report(), self._untimed
        self._untimed = report.untimed
        return ShortTurn(samples, report.batch, report.queued, report.cpu, report.untimed - before)

    async def stop(self) -> Outcome:
        pids = self.pids()
        self.turns.has_children = len(pids) > 1 or procfs.ended_childrens_faults(pids) > self._childrens_faults
        return await super().stop()

    def pause(self) -> bool:
        return self._execution.pause()

    def pids(self) -> list[int]:
        return self._execution.pids()

    @property
    def is_over(self) -> bool:
        return not self._execution.is_running()

    def _probe(self) -> int | None:
        own = self._channels.report().pid
        return next((pid for pid in self.pids() if procfs.own_pid(pid) == own), None)

    def obstacle(self) -> Fallback.Cause.ValueType:
        # A wrapper such as srun or docker has a daemon start the workload, outside the tree.
        is_outside = self._context.trial.recipe.wrap and self._probe() is None
        return Fallback.CAUSE_UNSTOPPABLE if is_outside else Fallback.CAUSE_UNSPECIFIED

    def claims(self) -> set[str]:
        return {*claims(self.pids()), *self._context.collected_patterns()}

    def read_files(self) -> Sequence[str]:
        return self._channels.report().files


class AlternatingStacks(AlternatingWorkload):
    """The samplers stay attached through all turns. What they see between turns is the probe's, and is dropped."""

    _sampler: Sampler | None = None
    _is_sampled = True

    def _variables(self) -> dict[str, str]:
        return with_hook(super()._variables(), is_sampled=True)

    def obstacle(self) -> Fallback.Cause.ValueType:
        # py-spy would go on counting the stacks of other threads and processes while they are stopped.
        is_alone = self.pids() == [self._probe()] and self._channels.report().python_threads == 1
        return Fallback.CAUSE_UNSPECIFIED if is_alone else Fallback.CAUSE_UNSTOPPABLE

    async def warm_up(self, turn: Turn, times_alone: bool) -> None:
        await super().warm_up(turn, times_alone=False)
        execution, attached = self._execution, asyncio.Event()
        if self.is_over:
            return
        self._sampler = sampler = self._context.sampler()
        self._resources.push_async_callback(sampler.aclose)
        # Only small gaps are profiled in turns, and they need many samples.
        sampler.fastest_hertz = 997
        sampler.on_python_attached = lambda _: attached.set()
        self._sampling = asyncio.ensure_future(
            sampler.sample(
                lambda: [] if execution.pauses.is_paused else execution.pids(),
                self._context.trial.profile_seconds,
                lambda: self._is_sampled and execution.is_running(),
                caller=self._probe() or 0,
                most_seconds=math.inf,
            )
        )
        self._sampling.add_done_callback(lambda _: attached.set())
        self._resources.callback(self._sampling.cancel)
        await execution.until(attached)

    async def stop(self) -> Outcome:
        self._is_sampled = False
        if self._sampler:
            await self._sampling
        return await super().stop()

    async def _send_profile(self, report: Report) -> None:
        if self._sampler:
            await send_stacks(self._context, self._sampler, report)
