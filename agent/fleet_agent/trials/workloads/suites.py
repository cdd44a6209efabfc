"""The trials of a whole suite: one that lists its benchmarks, and one whose process serves many of them."""

from __future__ import annotations

import os
from typing import Sequence

from fleet_agent.probe.messages import Ending, Listed, Order, Report, Turn
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.report import Samples
from fleet_agent.trials.workloads.trial import WorkloadTrial
from fleet_agent.trials.workloads.turns import GO_ON, AlternatingWorkload
from fleet_proto.errors import FleetError, as_text
from fleet_proto.schema.agent_pb2 import Benchmarks, Event
from fleet_proto.schema.evidence_pb2 import Turns

# Beside a longer call, the agent's time between two turns does not matter.
_LONGEST_RELAYED_CALL_SECONDS = 0.02


class Listing(WorkloadTrial):
    async def _send_profile(self, report: Report) -> None:
        if report.stage == "done":
            entries = map(self._entry, report.listed)
            self._context.job.emit(Event(benchmarks=Benchmarks(cell=self._context.trial.cell, entries=entries)))

    def _entry(self, listed: Listed) -> Benchmarks.Entry:
        secrets, root = self._context.secrets, f"{self._context.workspace}/"
        name, skipped = secrets.mask_known(as_text(listed["name"])), secrets.mask(as_text(listed.get("skipped", "")))
        entry = Benchmarks.Entry(name=name, timeout_seconds=listed.get("timeout", 0), skipped=skipped)
        if "error" in listed:
            lines = [as_text(line).replace(root, "") for line in listed["error"]]
            cause = next((line for line in reversed(lines) if line.strip()), "").replace("E   ", "", 1).strip()
            hint = "add its package to `requirements`, or your own module to `files`" if "No module" in cause else ""
            error = FleetError(f"{name} could not be loaded: {cause[:300]}", hint, lines[:-1])
            entry.problem.CopyFrom(secrets.mask_error(error).problem)
        return entry


class SweepTrial(AlternatingWorkload):
    """Goes through its benchmarks in order. The timeout holds for each step, and `is_over` for each benchmark."""

    def __init__(self, context: TrialContext, benchmarks: Sequence[str]) -> None:
        super().__init__(context)
        self._benchmarks = benchmarks
        self._place = -1
        self._is_closed = False
        self.baton = str(context.places.scratch / "fleet-baton")

    def _order(self) -> Order:
        return super()._order()._replace(benchmarks=list(self._benchmarks), waits_at_start=False)

    async def start(self) -> None:
        os.mkfifo(self.baton)
        # A FIFO loses what it holds whenever nobody has it open.
        self._resources.callback(os.close, os.open(self.baton, os.O_RDWR))
        await super().start()

    async def take_turn(self, turn: Turn) -> Samples:
        self._execution.renew_timeout()
        return await super().take_turn(turn)

    def go_to_next(self) -> None:
        self._place, self._untimed, self.turns = self._place + 1, 0, Turns()

    async def ready(self) -> None:
        """Has the present benchmark set up and warmed up."""
        await self.take_turn(GO_ON)

    @property
    def can_relay(self) -> bool:
        """For a benchmark that is ready: whether its calls are short, and all the work of one thread."""
        is_short = not self.is_over and 0 < self._channels.report().relay_pace < _LONGEST_RELAYED_CALL_SECONDS
        return is_short and len(self.pids()) == 1 and not self._context.trial.recipe.wrap

    @property
    def cpu(self) -> int:
        return self._channels.report().cpu

    async def relay(self, turn: Turn) -> Sequence[float]:
        await self.take_turn(turn)
        return () if self.is_over else self._channels.report().relayed

    async def tear_down(self) -> None:
        if not self.is_over:
            self._execution.renew_timeout()
            self._instruct(None)
            await self._execution.until(self._channels.prompted)

    async def aclose(self) -> None:
        self._is_closed = True
        await super().aclose()

    @property
    def ending(self) -> Ending | None:
        ending = None if self._is_closed else self._channels.report().ending
        return ending if ending and ending["place"] == self._place else None

    @property
    def batch(self) -> int:
        return self._channels.report().batch

    @property
    def has_exited(self) -> bool:
        return not self._execution.is_running()

    @property
    def is_over(self) -> bool:
        return self.has_exited or self.ending is not None
