"""The profiling trials of a server: under `load`, and under a client of the user's own."""

from __future__ import annotations

import asyncio

from fleet_agent.probe.hooked import REQUEST_SIGNAL
from fleet_agent.probe.messages import Turn
from fleet_agent.profiling.admission import signal_pythons
from fleet_agent.profiling.profiles import SampledCode
from fleet_agent.trials import profile_events
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.report import Samples, op_trace
from fleet_agent.trials.programs import profiles as program_profiles
from fleet_agent.trials.servers.clients import OwnClient
from fleet_agent.trials.servers.loaded import LoadedServer
from fleet_agent.trials.servers.process import ServerProcess
from fleet_agent.trials.steps import LiveTrial, Outcome
from fleet_agent.trials.workloads import profiles as workload_profiles
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import Profile

_ONE_REQUEST_SECONDS, _TRACED_SECONDS = 1e-9, 0.5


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
        return (program_profiles if context.trial.recipe.HasField("program") else workload_profiles).Stacks(context)


class Ops(LoadedServer):
    """Each Python process traces its main thread, from one request of the agent to the next."""

    _requests = 0

    async def take_turn(self, turn: Turn) -> Samples:
        server = self._started
        await self.warm_up(turn, times_alone=False)
        signal_pythons(self.pids(), REQUEST_SIGNAL)
        # Starting the profiler can take seconds, which a short load would not outlast.
        await self._generator.run(server, _ONE_REQUEST_SECONDS, connections=1)
        burst = await self._generator.run(server, _TRACED_SECONDS)
        self._requests = 1 + len(burst.sent) if burst else 0
        return {}

    async def stop(self) -> Outcome:
        outcome, cell = await super().stop(), self._context.trial.cell
        traces = [op_trace(report.ops, cell) for report in self._started.hook.reports().values() if report.ops]
        whole = [trace for trace in traces if trace.ops and not trace.cut_short]
        if whole and self._requests:
            # The workers have shared out the requests, so the busiest one's trace covers its share of them.
            spent = [sum(op.self_seconds for op in trace.ops) for trace in whole]
            trace = whole[spent.index(max(spent))]
            trace.calls = max(1, round(self._requests * max(spent) / (sum(spent) or 1)))
            self._context.job.emit(Event(ops=trace))
        return outcome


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
