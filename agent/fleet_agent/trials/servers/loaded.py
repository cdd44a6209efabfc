"""The timed trial of a server under `load`, whole or in turns with other servers."""

from __future__ import annotations

from fleet_agent.probe.messages import Turn, ValueDigest
from fleet_agent.processes.claims import claims
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.report import Samples
from fleet_agent.trials.servers.generator import Generator
from fleet_agent.trials.servers.process import ServerProcess
from fleet_agent.trials.servers.tally import Tally
from fleet_agent.trials.steps import Outcome, ShortTurn, TurnTaker
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Fallback
from fleet_proto.series import TIME

# The warm-up lasts for this share of the load's duration, within these seconds.
_WARM_UP_SHARE, _WARM_UP_SECONDS = 0.1, (0.2, 5)


class LoadedServer(TurnTaker):
    """Is ready when its server is. No request is left open at the end of a turn, so the server can be stopped then."""

    def __init__(self, context: TrialContext) -> None:
        super().__init__(context)
        self._load = context.trial.recipe.load
        self._server: ServerProcess | None = None
        self._generator, self._tally = Generator(context), Tally(self._load)
        self._value: ValueDigest | None = None
        self._bursts = 0

    @property
    def _started(self) -> ServerProcess:
        assert self._server
        return self._server

    async def start(self) -> None:
        """The server starts in `ready`, where it has the machine to itself."""

    async def ready(self) -> None:
        port = await self._generator.sender.choose_port()
        self._server = server = ServerProcess.start(self._context, self._resources, port)
        try:
            await server.until_ready()
            self._value = await self._generator.first_request(server) if server.is_well else None
        except HostError:
            raise
        except FleetError as error:
            await server.give_up(error)

    async def warm_up(self, turn: Turn, times_alone: bool) -> None:
        shortest, longest = _WARM_UP_SECONDS
        await self._started.settle()
        if self._started.is_well:
            await self._generator.run(self._started, min(max(shortest, _WARM_UP_SHARE * self._load.seconds), longest))

    async def take_turn(self, turn: Turn) -> Samples:
        await self.warm_up(turn, times_alone=False)
        return (await self.take_short_turn(turn._replace(seconds=self._load.seconds))).samples

    async def take_short_turn(self, turn: Turn) -> ShortTurn:
        server = self._started
        if not server.is_well:
            return ShortTurn({})
        self.turns.overdue_seconds += await server.resume()
        server.meter.start()
        burst = await self._generator.run(server, turn.seconds, self._load.rate)
        if burst is None:
            return ShortTurn({})
        server.meter.stop(calls=len(burst.sent))
        requests, seconds = self._tally.add(burst, turn.seconds)
        self._bursts += 1
        return ShortTurn({TIME: [seconds / requests]}, batch=requests)

    async def stop(self) -> Outcome:
        server, context, tally = self._started, self._context, self._tally
        await server.end()
        cpus, is_here = self._generator.cpus, context.trial.client.shares_kernel or not context.trial.HasField("client")
        tally.result.client_cpus, tally.result.shares_cpus = (
            len(cpus),
            is_here and not set(cpus).isdisjoint(context.cpus),
        )
        tally.result.client_quota = context.trial.client.cpu_quota
        usage = server.meter.usage()
        if usage:
            # Waiting for the generator to start, or for a request to be due, is no part of a request's time.
            others = usage.get("busy_seconds", 0) - usage["user_seconds"] - usage["system_seconds"]
            others -= tally.result.client_cpu_seconds if tally.result.shares_cpus else 0
            share = min(1, tally.busy_seconds / usage["wall_seconds"])
            usage["busy_seconds"] = usage["user_seconds"] + usage["system_seconds"] + share * max(0, others)
            usage["stolen_seconds"] = share * usage.get("stolen_seconds", 0)
            usage["wall_seconds"] = tally.busy_seconds
        outcome = server.outcome(usage, tally.details())
        batch = round(tally.result.requests / max(1, self._bursts))
        return outcome._replace(report=outcome.report._replace(value=self._value, batch=batch))

    def pause(self) -> bool:
        return self._server.execution.pause() if self._server else True

    def pids(self) -> list[int]:
        return self._server.execution.pids() if self._server else []

    @property
    def is_over(self) -> bool:
        return bool(self._server and not self._server.is_well)

    def obstacle(self) -> Fallback.Cause.ValueType:
        return Fallback.CAUSE_UNSPECIFIED

    def claims(self) -> set[str]:
        return {*claims(self.pids()), *self._context.collected_patterns()}
