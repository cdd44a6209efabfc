"""One process tree of a trial. Captures its output, reads its metrics, and enforces its timeout."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import time
from typing import Any, Callable, NamedTuple, Sequence

from fleet_agent.probe.messages import Stage
from fleet_agent.processes import procfs
from fleet_agent.processes.pauses import Pauses
from fleet_agent.processes.trees import Command, ExitReport, Pipe, ProcessTree
from fleet_agent.profiling.admission import ADMISSION_SIGNAL, signal_pythons
from fleet_agent.profiling.profiles import SampledCode
from fleet_agent.profiling.stacks import PROBE
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.capture import FLOOD_BYTES, TrialOutput
from fleet_agent.trials.output.metrics import Metrics
from fleet_agent.trials.profile_events import send_samples
from fleet_proto.errors import FleetError, as_text
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import Output, Profile, TrialFailure

# For how long a trial that has timed out is sampled, to show where it was stuck.
_STUCK_SAMPLING_SECONDS = 1.0
_SHORTEST_WAIT_SECONDS = 0.02
# Hardly any program fills the pipe of its output in this time. One that did would be timed while it waits for fleet.
_OUTPUT_REST_SECONDS = 0.005
# As faulthandler prints it.
_PROBES_FRAME = rf'  File "{re.escape(PROBE)}.*", line \d+ in '


class Position(NamedTuple):
    stage: Stage
    # A lower bound on how long the present call has run.
    seconds_in_call: float


class Execution:
    def __init__(
        self,
        context: TrialContext,
        arguments: Sequence[str],
        variables: dict[str, str],
        locate: Callable[[], Position],
        passed: Sequence[int] = (),
        starts_stopped: bool = False,
        watch: Callable[[bytes], None] = lambda output: None,
    ) -> None:
        """Starts the command, which inherits the `passed` descriptors. `locate` tells how far the trial has come."""
        self._context, trial = context, context.trial
        self._locate, self._watch = locate, watch
        # How far the trial had come when it exited or was cut short.
        self.last_stage: Stage = ""
        self.metrics = Metrics(trial.recipe)
        # Why fleet ended the tree early: a timeout, a flood of output, or a metric's pattern that hangs.
        self.cut_short: TrialFailure | None = None
        self._output = TrialOutput(
            context.secrets,
            lambda text: context.job.emit(Event(output=Output(trial=trial.id, cell=trial.cell, text=text))),
        )
        limits = context.cpus, context.memory_limit, str(context.places.scratch), context.login.limits
        command = Command(list(arguments), variables, str(context.folder), *limits, starts_stopped, context.layout)
        self.pauses = Pauses()
        with contextlib.ExitStack() as stack:
            stack.callback(self._output.finish)
            pipe = Pipe(self._on_output, eager=trial.recipe.HasField("window"), rest=_OUTPUT_REST_SECONDS)
            stack.callback(pipe.close)
            self.began, self._tree = time.monotonic(), ProcessTree(command, pipe, context.job.lock, passed)
            self._open_output = stack.pop_all()
        self._counted_from = self.began
        self._exited = asyncio.ensure_future(self._tree.wait())
        self._watchdog = asyncio.ensure_future(self._enforce_timeout())

    @property
    def exit_report(self) -> ExitReport:
        return self._tree.exit_report

    @property
    def own_seconds(self) -> float:
        """The time from the command's exec to its exit, without the pauses. 0 until the tree has exited."""
        return self.pauses.own_time(self.exit_report.ended) - self.pauses.own_time(self.exit_report.began)

    def pids(self) -> list[int]:
        return self._tree.pids()

    def is_running(self) -> bool:
        return not (self._exited.done() or self.cut_short)

    async def until_stopped(self) -> None:
        """For a command that `starts_stopped`: waits until it has, and counts it as paused from then on."""
        while self.is_running() and not self._tree.has_stopped_itself():
            await self.until(seconds=0.002)
        self.pause()

    def pause(self) -> bool:
        """Stops all processes, and returns whether that was allowed. The timeout waits too."""
        if self.pauses.is_paused or not self.is_running():
            return True
        self.pauses.begin()
        return self._tree.pause()

    def resume(self) -> None:
        if self.pauses.is_paused:
            self.pauses.end()
            self._tree.resume()

    def renew_timeout(self) -> None:
        self._counted_from = time.monotonic()

    def terminate(self) -> None:
        self._tree.stop()

    def last_lines(self) -> list[str]:
        """Returns the end of the output, with paths relative to the cell's files, and without the probe's frames."""
        lines = (line for line in self._output.last_lines() if not re.match(_PROBES_FRAME, line))
        return [line.replace(f"{self._context.workspace}{os.sep}", "") for line in lines]

    def masked(self, error: FleetError) -> FleetError:
        return self._context.secrets.mask_error(error)

    def remarks(self) -> tuple[list[str], bool]:
        """Returns one of each kind of line in the output, and whether there are more kinds."""
        lines, has_more = self._output.remarks()
        return [line.replace(f"{self._context.workspace}{os.sep}", "") for line in lines], has_more

    async def until(self, event: asyncio.Event | None = None, seconds: float | None = None) -> None:
        """Waits until the event is set, the seconds have passed, or the tree has exited."""
        waiting = asyncio.ensure_future((event or asyncio.Event()).wait())
        try:
            either: list[asyncio.Future[Any]] = [self._exited, waiting]
            await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()

    async def wait(self) -> None:
        """Waits until the tree has exited, and reads the rest of its output."""
        await self._watchdog
        await self.until()
        self._open_output.close()
        self.metrics.finish()
        if not self.cut_short:
            self.last_stage = self._locate().stage

    async def aclose(self) -> None:
        self.terminate()
        self._watchdog.cancel()
        with self._open_output:
            both: list[asyncio.Future[Any]] = [self._exited, self._watchdog]
            await asyncio.wait(both)

    def _on_output(self, data: bytes) -> None:
        self._output.add(data)
        if self.cut_short:
            return
        self._watch(data)
        self.metrics.add(data)
        if self._output.total > FLOOD_BYTES or self.metrics.is_stuck:
            kind = TrialFailure.KIND_NO_FIGURES if self.metrics.is_stuck else TrialFailure.KIND_FLOODED
            self.last_stage, self.cut_short = self._locate().stage, TrialFailure(kind=kind)
            self.terminate()

    async def _enforce_timeout(self) -> None:
        is_timed = self._context.mode == "time"
        timeout = self._context.trial.timeout_seconds
        while self.is_running() and (self.pauses.is_paused or self.pauses.since(self._counted_from) < timeout):
            await self.until(seconds=max(_SHORTEST_WAIT_SECONDS, timeout - self.pauses.since(self._counted_from)))
        # A timed job whose window has closed is only being mapped and ended, which does not count.
        if not self.is_running() or (is_timed and self.metrics.closed.is_set()):
            return
        self.last_stage, seconds = self._locate()
        self.cut_short = TrialFailure(kind=TrialFailure.KIND_TIMED_OUT, seconds_in_call=seconds)
        try:
            if is_timed and self.pids():
                await self._send_stuck_profile()
        finally:
            self.terminate()

    async def _send_stuck_profile(self) -> None:
        pids, sampler = self.pids(), self._context.sampler()
        parents = set(map(procfs.parent, pids))
        leaves = [as_text(f"{procfs.name(pid)}: {procfs.state(pid)}") for pid in pids if pid not in parents]
        signal_pythons(pids, ADMISSION_SIGNAL)
        try:
            await sampler.sample(self.pids, _STUCK_SAMPLING_SECONDS, lambda: not self._exited.done())
            self.terminate()
            await send_samples(self._context, sampler, SampledCode(), Profile(stuck=True, last_processes=leaves[:20]))
        finally:
            await sampler.aclose()
