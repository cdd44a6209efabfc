"""The timed trial of a server whose client is the user's own workload, script or command."""

from __future__ import annotations

import asyncio
import copy
from dataclasses import replace
from typing import Awaitable, TypeVar

from fleet_agent.environments.variables import Variables
from fleet_agent.probe.messages import Turn, Usage
from fleet_agent.processes.claims import claims
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.report import Samples
from fleet_agent.trials.programs.timing import timed_program
from fleet_agent.trials.servers.process import DYING_SECONDS, ServerProcess, client_cpus
from fleet_agent.trials.steps import LiveTrial, Outcome, ShortTurn, TurnTaker
from fleet_agent.trials.workloads.trial import WorkloadTrial
from fleet_agent.trials.workloads.turns import AlternatingWorkload
from fleet_proto.schema.agent_pb2 import Fallback
from fleet_proto.schema.evidence_pb2 import PURPOSE_TIMING, TrialResult
from fleet_proto.series import SETUP, TIME

T = TypeVar("T")


class OwnClient(LiveTrial):
    """The time, the metrics and the value are the client's. The set-up, the memory and the map are the server's."""

    def __init__(self, context: TrialContext) -> None:
        super().__init__(context)
        self._client_outcome: Outcome | None = None

    async def start(self) -> None:
        self._server = ServerProcess.start(self._context, self._resources)

    async def ready(self) -> None:
        await self._server.until_ready()
        await self._server.settle()

    def _client_context(self) -> TrialContext:
        context, endpoint = self._context, self._server.endpoint
        trial = copy.deepcopy(context.trial)
        trial.map_process = False
        if context.mode != "stacks":
            trial.purpose = PURPOSE_TIMING
        trial.ClearField("tracer")
        trial.recipe.ClearField("wrap")
        values = {**context.variables.values, "SERVER_URL": endpoint.url, "PORT": str(endpoint.port)}
        for name in ("no_proxy", "NO_PROXY"):
            values[name] = ",".join(filter(None, [values.get(name), endpoint.address, "localhost"]))
        cpus, server_pids = client_cpus(context), self._server.execution.pids
        return replace(context, trial=trial, variables=Variables(values), cpus=cpus, server_pids=server_pids)

    def _create_client(self, context: TrialContext) -> LiveTrial:
        return timed_program(context) if context.trial.recipe.HasField("program") else WorkloadTrial(context)

    async def take_turn(self, turn: Turn) -> Samples:
        if not await self._server.check_port():
            return {}
        client = self._create_client(self._client_context())
        self._resources.push_async_callback(client.aclose)
        samples = await self._while_served(self._run(client, turn)) or {}
        return {name: values for name, values in samples.items() if name != SETUP}

    async def _while_served(self, step: Awaitable[T]) -> T | None:
        """Runs a step of the client, and gives it up if the server fails."""
        server, running, done = self._server, asyncio.ensure_future(step), asyncio.Event()
        running.add_done_callback(lambda _: done.set())
        try:
            while server.is_well and not running.done():
                # The client has a timeout of its own.
                server.execution.renew_timeout()
                await server.execution.until(done, seconds=self._context.trial.timeout_seconds / 4)
            return running.result() if running.done() else None
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _run(self, client: LiveTrial, turn: Turn) -> Samples:
        await client.start()
        await client.ready()
        self._server.meter.start()
        samples = await client.take_turn(turn)
        self._server.meter.stop(calls=len(samples.get(TIME, ())))
        self._client_outcome = await client.stop()
        return samples

    async def stop(self) -> Outcome:
        if self._client_outcome and not self._client_outcome.ended_well:
            self._server.execution.renew_timeout()
            await self._server.execution.until(seconds=DYING_SECONDS)
        await self._server.end()
        client = self._client_outcome
        usage = _together(self._server.meter.usage(), client.report.usage if client else None)
        served = self._server.outcome(usage, TrialResult())
        if not (client and served.ended_well):
            return served
        if not client.ended_well or (self._context.mode == "time" and client.execution.metrics.shortfall()):
            return client
        assert served.details
        served.details.series.extend(client.execution.metrics.series())
        return served._replace(report=served.report._replace(value=client.report.value, batch=client.report.batch))


class AlternatingClient(OwnClient, TurnTaker):
    """A workload leaves no request open between its calls, so it and its server can be stopped together there."""

    _has_begun = False
    _client: AlternatingWorkload | None = None

    async def start(self) -> None:
        """The server starts in `ready`, where it has the machine to itself."""

    async def ready(self) -> None:
        await super().start()
        self._has_begun = True
        await super().ready()
        if await self._server.check_port():
            client = AlternatingWorkload(self._client_context())
            self._resources.push_async_callback(client.aclose)
            await client.start()
            self._client = client
            await self._while_served(client.ready())

    async def warm_up(self, turn: Turn, times_alone: bool) -> None:
        if self._client and not self.is_over:
            await self._while_served(self._client.warm_up(turn, times_alone=False))

    async def take_short_turn(self, turn: Turn) -> ShortTurn:
        server = self._server
        self.turns.overdue_seconds += await server.resume()
        if not (self._client and await server.check_port()):
            return ShortTurn({})
        server.meter.start()
        taken = await self._while_served(self._client.take_short_turn(turn)) or ShortTurn({})
        server.meter.stop(calls=len(taken.samples.get(TIME, ())))
        return taken

    async def stop(self) -> Outcome:
        self._server.execution.resume()
        if self._client and self._server.is_well:
            self._client_outcome = await self._while_served(self._client.stop())
        return await super().stop()

    def pause(self) -> bool:
        return not self._client or (self._client.pause() and self._server.execution.pause())

    def pids(self) -> list[int]:
        servers = self._server.execution.pids() if self._has_begun else []
        return [*servers, *(self._client.pids() if self._client else [])]

    @property
    def is_over(self) -> bool:
        return self._has_begun and (not self._server.is_well or bool(self._client and self._client.is_over))

    def obstacle(self) -> Fallback.Cause.ValueType:
        return Fallback.CAUSE_UNSPECIFIED

    def claims(self) -> set[str]:
        return {*claims(self.pids()), *self._context.collected_patterns()}


def _together(server: Usage | None, client: Usage | None) -> Usage | None:
    """Adds the server's use to the client's. The server's also covers a workload's warm-up, so it is scaled."""
    if not (server and client and server["wall_seconds"]):
        return client
    share, both = min(1, client["wall_seconds"] / server["wall_seconds"]), client.copy()
    both["user_seconds"] += share * server["user_seconds"]
    both["system_seconds"] += share * server["system_seconds"]
    both["minor_faults"] += round(share * server["minor_faults"])
    both["major_faults"] += round(share * server["major_faults"])
    both["threads"] = server["threads"]
    return both
