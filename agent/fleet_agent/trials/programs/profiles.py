"""Profiles of a program: of all of it, or of its window."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal

from fleet_agent.processes import procfs
from fleet_agent.profiling.profiles import Subject
from fleet_agent.trials.executions import Site
from fleet_agent.trials.programs.program import Program
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS, MAIN_PHASE
from fleet_proto.schema.agent_pb2 import Event


async def sample(site: Site) -> tuple[Program, bool]:
    """With whether fleet ended it, having enough."""
    program = Program(site, "time" if site.trial.recipe.HasField("window") else "stacks", is_sampled=True)
    execution, metrics = program.execution, program.execution.metrics
    sampler, was_enough = site.sampler(with_times=not program.window), False

    def release() -> None:
        for pid in execution.pids()[:1]:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGCONT)

    async def beside() -> None:
        nonlocal was_enough
        if program.window:
            await execution.until(metrics.opened)
        else:
            sampler.on_ready, sampler.on_spied = release, program.hook.let_go
            while execution.is_going() and not any(procfs.stat(pid)[:1] == ["T"] for pid in execution.pids()[:1]):
                await execution.until(seconds=0.005)
        if execution.is_going():
            sampling = sampler.sample(
                execution.pids,
                site.trial.profile_seconds,
                execution.is_going,
                most_seconds=LONGEST_SAMPLING_SECONDS,
                wanted=lambda: not metrics.closed.is_set(),
            )
            await asyncio.gather(sampling, site.look_at_work(execution.is_going))
            was_enough = execution.is_going()
        execution.stop()

    try:
        await program.run(beside, held=not program.window and os.path.exists("/proc/self/stat"))
        if sampler.samples.states:
            times, startup = program.times(), program.hook.startup(execution.account)
            partial = was_enough and not metrics.closed.is_set() and len(metrics.moments) < 2
            subject = Subject(
                in_startup=startup.holds if MAIN_PHASE in times else None, main_seconds=times.get(MAIN_PHASE, 0)
            )
            await site.send_profile(
                sampler, subject, seconds_a_call=0 if partial else times.get("time"), partial=partial
            )
    finally:
        await sampler.aclose()
    return program, was_enough


async def follow_tracers(program: Program, key: str) -> bool:
    """Runs a program whose processes report their traces under `key`. True if fleet ended it, having enough."""
    execution, hook, was_enough = program.execution, program.hook, False

    def is_cut_short() -> bool:
        traces = (report.facts.get(key, {}) for report in hook.reports().values())
        return any(trace.get("cut_short") and (trace.get("ops") or trace.get("path")) for trace in traces)

    async def beside() -> None:
        nonlocal was_enough
        asked = []
        if program.window:
            await execution.until(execution.metrics.opened)
            hook.ask(execution)
        while execution.is_going() and not is_cut_short():
            await execution.until(execution.metrics.closed, seconds=0.5)
            if execution.metrics.closed.is_set():
                asked = hook.ask(execution)
                break
        # The other ranks reach their bound at about the same moment.
        await hook.hear(execution, asked or (execution.pids() if key == "kernels" else []))
        was_enough = execution.is_going()
        execution.stop()

    await program.run(beside)
    return was_enough


async def trace_ops(site: Site) -> tuple[Program, bool]:
    """Of the process whose ops take the longest."""
    program = Program(site, "ops")
    execution, hook, was_enough = program.execution, program.hook, await follow_tracers(program, "trace")
    traces = filter(None, (report.op_trace(site.trial.cell) for report in hook.reports().values()))
    trace = max(traces, key=lambda trace: sum(op.self_seconds for op in trace.ops), default=None)
    if trace:
        step = program.times().get("time") if program.window and len(execution.metrics.moments) > 1 else None
        if step and trace.seconds >= step:
            trace.calls, trace.cut_short = round(trace.seconds / step), ""
        site.emit(Event(ops=trace))
    return program, was_enough
