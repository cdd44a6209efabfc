"""The trials that trace torch's ops or GPU kernels in a server under `load`."""

from __future__ import annotations

import abc

from fleet_agent.probe.hooked import REQUEST_SIGNAL
from fleet_agent.probe.messages import Report, Turn
from fleet_agent.profiling.admission import signal_pythons
from fleet_agent.trials.artifacts import kernel_traces
from fleet_agent.trials.output.report import Samples, op_trace
from fleet_agent.trials.servers.loaded import LoadedServer
from fleet_agent.trials.steps import Outcome
from fleet_proto.schema.agent_pb2 import Event

# A trace grows quickly. Each connection's last request is still answered, however long that takes.
_TRACED_SECONDS = 0.5


class _Traced(LoadedServer):
    """Each Python process traces itself, from a signal before the load to the request for its report."""

    # The traced requests, and the time from the first to the last one's reply.
    _requests, _seconds = 0, 0.0

    async def take_turn(self, turn: Turn) -> Samples:
        server = self._started
        await self.warm_up(turn, times_alone=False)
        if server.is_well:
            signal_pythons(self.pids(), REQUEST_SIGNAL)
            await server.settle()
        burst = await self._generator.run(server, _TRACED_SECONDS, connections=1 if self._load.rate else 0)
        if burst:
            self._requests, self._seconds = len(burst.sent), max(burst.answered) - min(burst.sent)
        return {}

    async def stop(self) -> Outcome:
        outcome = await super().stop()
        if outcome.ended_well:
            await self._send(list(self._started.hook.reports().values()))
        return outcome

    def _requests_in(self, seconds: float) -> float:
        """A trace may have begun late, or have reached its limit."""
        return self._requests * min(1, seconds / self._seconds)

    @abc.abstractmethod
    async def _send(self, reports: list[Report]) -> None: ...


class Ops(_Traced):
    async def _send(self, reports: list[Report]) -> None:
        """Sends the trace of the worker that ran the most ops, which stands for that share of the requests."""
        traces = [op_trace(report.ops, self._context.trial.cell) for report in reports if report.ops]
        counts = [sum(op.count for op in trace.ops) for trace in traces]
        if any(counts):
            trace = traces[counts.index(max(counts))]
            trace.calls = max(1, round(self._requests_in(trace.seconds) * max(counts) / sum(counts)))
            trace.seconds, trace.cut_short = min(trace.seconds, self._seconds), ""
            self._context.job.emit(Event(ops=trace))


class Kernels(_Traced):
    async def _send(self, reports: list[Report]) -> None:
        traces = [report.kernels for report in reports if report.kernels]
        is_whole = traces and not any(trace.get("cut_short") for trace in traces)
        calls = self._requests_in(min(trace.get("seconds", 0) for trace in traces)) if is_whole else 0
        await kernel_traces.send_ranks(self._context, traces, calls)
