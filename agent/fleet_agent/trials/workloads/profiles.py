"""The profiling trials of a workload, one class for each profiler."""

from __future__ import annotations

import array
import asyncio
import math
from pathlib import Path

from fleet_agent.probe.messages import SPANS_FILE, Report, Turn
from fleet_agent.processes import procfs
from fleet_agent.profiling.admission import with_hook
from fleet_agent.profiling.profiles import SampledCode
from fleet_agent.profiling.sampling import Sampler
from fleet_agent.profiling.stacks import CALLING, SETTING_UP
from fleet_agent.trials import profile_events
from fleet_agent.trials.artifacts import kernel_traces
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.output.report import Samples, op_trace
from fleet_agent.trials.workloads.trial import WorkloadTrial
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import Profile

# After sampling, a slower call is not waited for, and so its Python calls are not counted.
_LONGEST_COUNTED_CALL_SECONDS = 2
# Sampling goes on for longer where a set-up between the calls takes most of the time, but only up to this point.
_LEAST_TIMED_SHARE = 0.2


class Stacks(WorkloadTrial):
    """Samples the warm workload with perf and py-spy. The samples are sent however the trial ends."""

    _sampler: Sampler | None = None

    async def start(self) -> None:
        self._launch(with_hook(self._context.variables.values, is_sampled=True))

    async def take_turn(self, turn: Turn) -> Samples:
        execution = self._execution
        self._instruct(turn)
        # The probe sends its PID after the warm-up, and then calls the workload until the next instruction.
        while execution.is_running() and not self._channels.report().pid:
            await execution.until(seconds=0.02)
        if execution.is_running():
            await self._sample(self._channels.report())
        return {}

    async def _sample(self, report: Report) -> None:
        context, execution, call = self._context, self._execution, report.seconds_a_call
        probe = next((pid for pid in execution.pids() if procfs.own_pid(pid) == report.pid), None)
        if probe is None:
            problem = "the workload's process is not among those that fleet started"
            profile = Profile(cell=context.trial.cell, problems={"python": problem, "native": problem})
            context.job.emit(Event(profile=profile))
            return

        def pids_without_wrappers() -> list[int]:
            every = execution.pids()
            return every[every.index(probe) :] if probe in every else []

        self._sampler = context.sampler()
        self._resources.push_async_callback(self._sampler.aclose)
        # A whole number of calls, so that it does not matter where in a call the sampling begins.
        wanted = (context.trial.profile_seconds or 1) / max(report.timed_share, _LEAST_TIMED_SHARE)
        seconds = min(math.ceil(wanted / call) * call, LONGEST_SAMPLING_SECONDS)
        sampling = self._sampler.sample(pids_without_wrappers, seconds, execution.is_running, caller=probe)
        await asyncio.gather(sampling, context.note_gpus_at_work(execution.is_running))
        if call > _LONGEST_COUNTED_CALL_SECONDS and execution.is_running():
            self._had_enough = True
            execution.terminate()

    async def _send_profile(self, report: Report) -> None:
        if self._sampler:
            await send_stacks(self._context, self._sampler, report)


async def send_stacks(context: TrialContext, sampler: Sampler, report: Report) -> None:
    details = Profile(
        seconds_a_call=report.seconds_a_call,
        partial=report.seconds_a_call > LONGEST_SAMPLING_SECONDS,
        met_subnormals=report.met_subnormals,
        flushes_subnormals=report.flushes_subnormals,
    )
    activities = [report.activity] if report.activity else []
    spans, spans_file = array.array("d"), context.places.scratch / SPANS_FILE
    if spans_file.exists():
        data = spans_file.read_bytes()
        spans.frombytes(data[: len(data) - len(data) % spans.itemsize])
    code = SampledCode(report.search_path, report.call_counts, CALLING, None, activities, report.patterns, spans)
    await profile_events.send_samples(context, sampler, code, details)
    await profile_events.send_observed(context, report)


class Observed(WorkloadTrial):
    """The probe samples its own stacks during the set-up or the first call, and exits without taking a turn."""

    async def _send_profile(self, report: Report) -> None:
        await profile_events.send_observed(self._context, report)


class Memory(WorkloadTrial):
    async def _send_profile(self, report: Report) -> None:
        await profile_events.send_allocations(self._context, [report], (*SETTING_UP, *CALLING))


class Ops(WorkloadTrial):
    async def _send_profile(self, report: Report) -> None:
        if report.ops:
            self._context.job.emit(Event(ops=op_trace(report.ops, self._context.trial.cell)))


class Kernels(WorkloadTrial):
    async def _send_profile(self, report: Report) -> None:
        trace = report.kernels
        if trace:
            paths = {"trace.json": Path(trace["path"])} if "path" in trace else {}
            await kernel_traces.send(self._context, paths, trace.get("calls", 0), trace.get("problem", ""))


class Nsys(WorkloadTrial):
    async def start(self) -> None:
        nsys = await kernel_traces.nsys_command(self._context, "--capture-range=cudaProfilerApi")
        self._launch(self._context.variables.values, nsys)

    async def _send_profile(self, report: Report) -> None:
        calls = report.kernels["calls"] if report.kernels else 0
        if report.stage == "done" and not await kernel_traces.send_nsys(self._context, calls):
            await kernel_traces.send(self._context, {}, 0, "nsys recorded nothing")
