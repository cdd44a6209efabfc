"""The profiling trials of a script or command, one class for each profiler. Each covers the window, or else all."""

from __future__ import annotations

import abc
import asyncio
import contextlib
import math
import os
import signal

from fleet_agent.probe.hooked import REQUEST_SIGNAL
from fleet_agent.probe.messages import Report, Turn
from fleet_agent.processes import procfs
from fleet_agent.profiling.admission import signal_pythons
from fleet_agent.profiling.profiles import SampledCode
from fleet_agent.trials import profile_events
from fleet_agent.trials.artifacts import kernel_traces
from fleet_agent.trials.output.report import Samples, op_trace
from fleet_agent.trials.programs.trial import ProgramTrial
from fleet_agent.trials.steps import Outcome
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import Profile
from fleet_proto.series import MAIN_PHASE, TIME

# Runs a command only once its process has been sent SIGCONT.
_PAUSED = "/bin/sh", "-c", 'kill -STOP $$; exec "$@"', "sh"


class _Profiled(ProgramTrial):
    """Has one turn, at the end of which the program is terminated if it still runs."""

    @abc.abstractmethod
    async def _profile(self) -> None:
        """Returns when the profiler has enough, or the program has exited."""

    @abc.abstractmethod
    async def _send_profile(self) -> None: ...

    async def take_turn(self, turn: Turn) -> Samples:
        if self._execution.is_running():
            await self._profile()
        self._had_enough = self._execution.is_running()
        await self._terminate()
        await self._wait()
        return {}

    async def stop(self) -> Outcome:
        await self._send_profile()
        return Outcome(self._execution, self._had_enough or self._ended_well(), self._wording(), Report())

    def _step_seconds(self) -> float:
        """Returns the time of one step of the window, or 0 if no whole step was seen."""
        return self._times()[TIME] if len(self._execution.metrics.moments) > 1 else 0


class Stacks(_Profiled):
    """Samples with perf and py-spy. Without a window, each process waits at its start until its samplers are ready."""

    async def start(self) -> None:
        self._sampler = self._context.sampler(with_times=not self._has_window)
        self._resources.push_async_callback(self._sampler.aclose)
        self._is_paused = not self._has_window and os.path.exists("/proc/self/stat")
        self._launch(self._context, loads_probe=not self._has_window, outermost=_PAUSED if self._is_paused else ())
        if not self._has_window:
            self._sampler.on_perf_ready, self._sampler.on_python_attached = self._resume, self._hook.release

    async def ready(self) -> None:
        await super().ready()
        execution = self._execution
        while self._is_paused and execution.is_running():
            if any(procfs.stat(pid)[:1] == ["T"] for pid in execution.pids()[:1]):
                return
            await execution.until(seconds=0.005)

    def _resume(self) -> None:
        for pid in self._execution.pids()[:1]:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGCONT)

    async def _profile(self) -> None:
        execution = self._execution
        sampling = self._sampler.sample(
            execution.pids,
            self._context.trial.profile_seconds,
            execution.is_running,
            most_seconds=LONGEST_SAMPLING_SECONDS,
            needs_more=lambda: not execution.metrics.closed.is_set(),
        )
        await asyncio.gather(sampling, self._context.note_gpus_at_work(execution.is_running))

    async def _send_profile(self) -> None:
        if self._sampler.samples.states:
            times, metrics = self._times(), self._execution.metrics
            partial = self._had_enough and not metrics.closed.is_set() and len(metrics.moments) < 2
            startup = self._hook.startup(self._execution.exit_report) if MAIN_PHASE in times else None
            reports = list(self._hook.reports().values())
            # A process that was killed has not reported its sys.path, so the folders are then guessed for all.
            path = profile_events.search_path(reports) if len(reports) >= len(self._sampler.samples.processes) else []
            code = SampledCode(path, startup=startup, activities=[each.activity for each in reports if each.activity])
            details = Profile(seconds_a_call=0 if partial else times.get(TIME, 0), partial=partial)
            await profile_events.send_samples(self._context, self._sampler, code, details)


class _ReportedAtEnd(_Profiled):
    """Each Python process profiles itself from its start, until it exits or the window closes."""

    async def start(self) -> None:
        self._launch(self._context, loads_probe=True)

    async def _profile(self) -> None:
        await self._execution.until(self._execution.metrics.closed)
        await self._hook.request_reports(self._execution)


class Memory(_ReportedAtEnd):
    async def _send_profile(self) -> None:
        await profile_events.send_allocations(self._context, list(self._hook.reports().values()), callers=())


class Patterns(_ReportedAtEnd):
    async def _send_profile(self) -> None:
        await profile_events.send_patterns(self._context, list(self._hook.reports().values()))


class _TracedByTorch(_Profiled):
    """Each Python process traces itself. With a window, one request starts the traces and a second stops them."""

    async def start(self) -> None:
        self._launch(self._context, loads_probe=True)

    async def _profile(self) -> None:
        execution, closed = self._execution, self._execution.metrics.closed
        if self._has_window:
            signal_pythons(execution.pids(), REQUEST_SIGNAL)
        while execution.is_running() and not any(map(_reached_limit, self._hook.reports().values())):
            await execution.until(closed, seconds=0.5)
            if closed.is_set():
                await self._hook.request_reports(execution)
                return


def _reached_limit(report: Report) -> bool:
    if report.kernels:
        return bool(report.kernels.get("cut_short")) and "path" in report.kernels
    return bool(report.ops and report.ops["cut_short"] and report.ops["ops"])


class Ops(_TracedByTorch):
    async def _send_profile(self) -> None:
        """Sends the trace of the process whose ops take the longest."""
        traces = (op_trace(each.ops, self._context.trial.cell) for each in self._hook.reports().values() if each.ops)
        trace = max(traces, key=lambda trace: sum(op.self_seconds for op in trace.ops), default=None)
        if trace:
            step = self._step_seconds()
            if step and trace.seconds >= step:
                trace.calls, trace.cut_short = round(trace.seconds / step), ""
            elif not step and self._execution.metrics.closed.is_set() and self._context.peers:
                # Another member printed the steps.
                trace.calls, trace.cut_short = self._context.trial.recipe.window.count, ""
            self._context.job.emit(Event(ops=trace))


class Kernels(_TracedByTorch):
    async def _profile(self) -> None:
        await super()._profile()
        if not self._execution.metrics.closed.is_set():
            # One rank's trace has reached its limit, and the other ranks reach theirs at about the same moment.
            await self._hook.wait_for_reports(self._execution, self._execution.pids())

    async def _send_profile(self) -> None:
        traces = [report.kernels for report in self._hook.reports().values() if report.kernels]
        calls, step = 0.0, self._step_seconds()
        if traces and not any(trace.get("cut_short") for trace in traces):
            calls = 1 if not self._has_window else traces[0].get("seconds", 0) / step if step else 0
        if any("path" in trace for trace in traces) or self._had_enough or self._ended_well():
            await kernel_traces.send_ranks(self._context, traces, calls)


class Nsys(_Profiled):
    """nsys ends the program when its time is up. It finds a window by the clock, where the timed trials had it."""

    async def start(self) -> None:
        trial = self._context.trial
        delay = trial.timed_setup_seconds if self._has_window else 0
        span = f"--delay={math.floor(delay)}", f"--duration={math.ceil(trial.profile_seconds + delay % 1)}"
        self._launch(self._context, loads_probe=False, profiler=await kernel_traces.nsys_command(self._context, *span))

    async def _profile(self) -> None:
        await self._execution.until()

    async def _send_profile(self) -> None:
        is_whole = not self._has_window and self._execution.exit_report.status == 0
        self._had_enough = await kernel_traces.send_nsys(self._context, calls=1 if is_whole else 0)
