"""The profiling trials of a server: under `load`, and under a client of the user's own."""

from __future__ import annotations

import asyncio

from fleet_agent.probe.messages import Turn
from fleet_agent.profiling.profiles import SampledCode
from fleet_agent.trials import profile_events
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.report import Samples
from fleet_agent.trials.programs import profiles as program_profiles
from fleet_agent.trials.servers.clients import OwnClient
from fleet_agent.trials.servers.loaded import LoadedServer
from fleet_agent.trials.servers.process import ServerProcess
from fleet_agent.trials.steps import LiveTrial, Outcome
from fleet_agent.trials.workloads import profiles as workload_profiles
from fleet_proto.schema.evidence_pb2 import Profile


class Stacks(LoadedServer):
    """Samples a server that always has a request, since a request's time leaves out the waits of a fixed rate."""

    async def take_turn(self, turn: Turn) -> Samples:
        server, context = self._started, self._context
        self._sampler, self._seconds_a_request = context.sampler(), 0.0
        self._resources.push_async_callback(self._sampler.aclose)
        await self.warm_up(turn, times_alone=False)
        if not server.is_well:
            return {}
        loading = asyncio.ensure_future(self._generator.run(server, 0, connections=1 if self._load.rate else 0))
        try:
            await self._generator.until_begun(loading)
            await asyncio.gather(
                self._sampler.sample(self.pids, context.trial.profile_seconds, lambda: not loading.done()),
                context.note_gpus_at_work(server.execution.is_running),
            )
            self._generator.stop()
            burst = await loading
        finally:
            loading.cancel()
            await asyncio.wait([loading])
        if burst and not self._load.rate:
            self._seconds_a_request = (max(burst.answered) - min(burst.sent)) / len(burst.sent)
        return {}

    async def stop(self) -> Outcome:
        outcome = await super().stop()
        if outcome.ended_well:
            details = Profile(seconds_a_call=self._seconds_a_request)
            await profile_events.send_samples(self._context, self._sampler, SampledCode(), details)
        return outcome


class StacksByClient(OwnClient):
    """The client's own profiling trial samples the server too."""

    def _create_client(self, context: TrialContext) -> LiveTrial:
        is_program = context.trial.recipe.HasField("program")
        return program_profiles.Stacks(context) if is_program else workload_profiles.Stacks(context)


class Memory(LoadedServer):
    async def stop(self) -> Outcome:
        outcome = await super().stop()
        await _send_allocations(self._context, self._started)
        return outcome


class MemoryByClient(OwnClient):
    async def stop(self) -> Outcome:
        outcome = await super().stop()
        await _send_allocations(self._context, self._server)
        return outcome


async def _send_allocations(context: TrialContext, server: ServerProcess) -> None:
    await profile_events.send_allocations(context, list(server.hook.reports().values()), callers=())
