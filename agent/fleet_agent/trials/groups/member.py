"""One member's part in a group's trial: it starts on the coordinator's cue, and its result is the group's."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import replace
from typing import Awaitable

from fleet_agent.host.logins import Login
from fleet_agent.libraries.identities import Libraries
from fleet_agent.running_job import RunningJob
from fleet_agent.trials import addresses, runner
from fleet_agent.trials.execution import Execution
from fleet_agent.trials.peers import Peers
from fleet_proto.errors import FleetError
from fleet_proto.protocol import GROUP_VARIABLES
from fleet_proto.schema.agent_pb2 import Event, Meeting, Trial
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING, TrialResult

# A member that prints the window's metric too gets this long to print its own last match.
_OWN_MATCH_SECONDS = 1


class MemberTrial:
    def __init__(self, job: RunningJob, trial: Trial, peers: Peers) -> None:
        self._job, self._trial, self._peers = job, trial, peers
        self._seat = job.request.round.seat
        self._execution: Execution | None = None
        self._watchers: list[asyncio.Future[None]] = []
        self._was_stopped = False
        # Why this member's output had no whole window, when another member's closed it.
        self._shortfall: FleetError | None = None
        peers.on_launch = self._watch

    async def run(self, login: Login, libraries: Libraries) -> None:
        start = await self._until_start(login)
        values = self._seat.size, self._seat.rank, start.addresses[0], start.port
        variables = dict(zip(GROUP_VARIABLES, map(str, values)))
        self._trial.recipe.env.update(variables)
        # The login has them too, so that the spec's `env` can refer to them.
        login = replace(login, variables={**login.variables, **variables})
        try:
            job = replace(self._job, emit=self._emit)
            result = await runner.run_trial(job, self._trial, login, libraries, self._peers)
        finally:
            for watcher in self._watchers:
                watcher.cancel()
        agreed = await self._peers.meet(self._ending(result), Meeting.STAGE_END)
        if agreed.HasField("failure"):
            result.failure.CopyFrom(agreed.failure)
        elif self._trial.purpose == PURPOSE_TIMING:
            result.ClearField("series")
            result.series.extend(agreed.series)
        self._job.emit(Event(result=result))

    async def _until_start(self, login: Login) -> Meeting:
        if self._seat.rank:
            offer = await self._peers.meet(Meeting(stage=Meeting.STAGE_READY), Meeting.STAGE_CHECK)
            return await self._peers.meet(await addresses.check(offer), Meeting.STAGE_START)
        async with addresses.offering(self._trial.recipe.env, login.variables, self._seat.is_on_loopback) as offer:
            return await self._peers.meet(offer, Meeting.STAGE_START)

    def _emit(self, event: Event) -> None:
        """Holds the result back, and keeps the group's variables out of the map, where they would always differ."""
        for name in GROUP_VARIABLES if event.HasField("process") else ():
            event.process.variables.pop(name, None)
            event.process.placeholders.pop(name, None)
        if not event.HasField("result"):
            self._job.emit(event)

    def _watch(self, execution: Execution) -> None:
        self._execution, metrics = execution, execution.metrics
        work: list[Awaitable[None]] = [self._stop_on_cue(execution)]
        if self._trial.recipe.HasField("window"):
            work += [self._tell(metrics.opened, Meeting.STAGE_OPEN), self._tell(metrics.closed, Meeting.STAGE_CLOSE)]
            work += [self._follow_window(execution)]
        self._watchers += map(asyncio.ensure_future, work)

    async def _tell(self, event: asyncio.Event, stage: Meeting.Stage.ValueType) -> None:
        await event.wait()
        self._peers.reached.put(Meeting(stage=stage))

    async def _stop_on_cue(self, execution: Execution) -> None:
        await self._peers.cues.get(Meeting.STAGE_STOP)
        if execution.is_running():
            self._was_stopped = True
            execution.terminate()

    async def _follow_window(self, execution: Execution) -> None:
        """Often only one rank prints, so the window opens and closes on every member when it does on any."""
        metrics = execution.metrics
        await self._peers.cues.get(Meeting.STAGE_OPEN)
        metrics.opened.set()
        await self._peers.cues.get(Meeting.STAGE_CLOSE)
        if metrics.matches:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(metrics.closed.wait(), _OWN_MATCH_SECONDS)
        if execution.is_running():
            self._shortfall = metrics.shortfall()
            metrics.closed.set()

    def _ending(self, result: TrialResult) -> Meeting:
        ending = Meeting(stage=Meeting.STAGE_END, series=result.series)
        if result.HasField("failure") and not self._was_stopped:
            ending.failure.CopyFrom(result.failure)
        if self._execution and self._trial.purpose == PURPOSE_TIMING:
            ending.matches = self._execution.metrics.matches
            shortfall = self._shortfall or self._execution.metrics.shortfall()
            if shortfall:
                ending.shortfall.CopyFrom(self._execution.masked(shortfall).problem)
        return ending
