"""Kernel traces of a program: of all of it, or of its window."""

from __future__ import annotations

from pathlib import Path

from fleet_agent.trials.artifacts import kernel_traces
from fleet_agent.trials.executions import Site
from fleet_agent.trials.programs.profiles import follow_tracers
from fleet_agent.trials.programs.program import Program


async def by_torch(site: Site) -> tuple[Program, bool]:
    """Each process that works on a GPU traces itself. With whether fleet ended the program, having enough."""
    program = Program(site, "kernels")
    was_enough = await follow_tracers(program, "kernels")
    found = [
        report.facts["kernels"] for _, report in sorted(program.hook.reports().items()) if "kernels" in report.facts
    ]
    paths: dict[str, Path] = {}
    for trace in (trace for trace in found if "path" in trace):
        name = f"rank-{trace['rank'] or len(paths)}"
        paths[f"{name}.json" if f"{name}.json" not in paths else f"{name}-{len(paths)}.json"] = Path(trace["path"])
    calls = 0.0
    if found and not any(trace.get("cut_short") for trace in found):
        step = program.times().get("time") if len(program.execution.metrics.moments) > 1 else None
        calls = 1 if not program.window else found[0].get("seconds", 0) / step if step else 0
    problems = [trace["problem"] for trace in found if "problem" in trace] or ["torch was never seen to use a GPU"]
    if paths or was_enough or program.has_ended_well:
        await kernel_traces.send(site, paths, calls, "" if paths else problems[0])
    return program, was_enough


async def by_nsys(site: Site) -> tuple[Program, bool]:
    """nsys ends the program when its time is up. A window is found by the clock, where the timed trials had it."""
    program, trial = Program(site, "time"), site.trial
    delay, seconds = trial.timed_setup_seconds if program.window else 0, trial.profile_seconds
    words = await kernel_traces.nsys_words(site, *kernel_traces.span_options(delay, seconds))
    if words is None:
        return program, True
    await program.run(under=words)
    is_whole = not program.window and program.execution.account.status == 0
    return program, await kernel_traces.send_nsys(site, 1 if is_whole else 0)
