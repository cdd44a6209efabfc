"""The trial of a workload, which the probe sets up, calls and times from the inside."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import os
from pathlib import Path
from typing import IO, Any

from fleet_agent.libraries.owners import package_folders
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import Pipe, nameless_file
from fleet_agent.profiling.admission import with_hook
from fleet_agent.profiling.profiles import Subject, first_call_profile
from fleet_agent.trials import workspace
from fleet_agent.trials.artifacts import kernel_traces
from fleet_agent.trials.executions import Execution, Site
from fleet_agent.trials.output.report import Report
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import (
    PROFILER_FIRST_CALL,
    PROFILER_KERNELS,
    PROFILER_OPS,
    PURPOSE_PROFILE,
    Profile,
    TrialResult,
)
from fleet_proto.values import from_table

_PROBE = Path(__file__).parents[2] / "probe" / "__main__.py"
# The rest of a slower call is not waited for, nor are its Python calls counted.
_LONGEST_COUNTED_SECONDS = 2


class WorkloadTrial:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._trial = trial = site.trial
        profilers = {
            PROFILER_OPS: "ops",
            PROFILER_KERNELS: "nsys" if trial.needs_nsys else "kernels",
            PROFILER_FIRST_CALL: "first_call",
        }
        self._profiler = profilers.get(trial.profiler, "stacks") if trial.purpose == PURPOSE_PROFILE else ""
        self._stop_file = site.places.scratch / "fleet-stop"
        self._report = Report()
        self._pipe: Pipe | None = None
        self._execution = Execution(site, self._locate)
        self._sampled_enough = False

    async def run(self, result: TrialResult) -> dict[str, Any]:
        """Fills in the result, and returns what a ProcessMap is made from."""
        site, report, execution = self._site, self._report, self._execution
        under = (
            await kernel_traces.nsys_words(site, "--capture-range=cudaProfilerApi") if self._profiler == "nsys" else []
        )
        if under is None:
            return {}
        await self._run_probe(under)
        await self._send_kernels()
        self._send_first_call()
        if "peak_rss" in report.facts:
            report.facts["peak_rss"] = max(report.facts["peak_rss"], execution.account.tree_memory)
        # Its workers search the same path, and what they import is not seen.
        report.facts["unseen_imports"] = [report.facts.get("search_path", [])] if execution.account.tree_memory else []
        report.fill(result)
        result.series.extend(execution.metrics.series())
        result.value.preview = site.secrets.mask(result.value.preview)
        trace = report.op_trace(self._trial.cell)
        if trace is not None:
            site.emit(Event(ops=trace))
        # The warden looks only now and then, and a short spike can fall between two looks.
        peak = report.facts.get("peak_rss", 0)
        excess = execution.account.excess_memory or (peak if 0 < self._trial.memory_bytes < peak else 0)
        is_late = execution.cut_short and execution.cut_short.stage != "done"
        if excess or is_late or not (report.complete or self._sampled_enough):
            result.failure.CopyFrom(execution.failure(report.facts.get("error"), excess))
        elif not self._profiler:
            execution.check_figures(result)
        return report.facts

    def _send_first_call(self) -> None:
        site, facts = self._site, self._report.facts
        if "first_stacks" in facts:
            packages = package_folders(site.places.venv, self._trial.recipe.environment.python)
            profile = first_call_profile(facts["first_stacks"], Subject(facts["path"]), packages, site.workspace)
            profile.cell, profile.seconds_a_call = self._trial.cell, facts["first_call"]
            site.emit(Event(profile=profile))

    async def _send_kernels(self) -> None:
        found = self._report.facts.get("kernels")
        if found and self._profiler == "kernels":
            paths = {"trace.json": Path(found["path"])} if "path" in found else {}
            await kernel_traces.send(self._site, paths, found.get("calls", 0), found.get("problem", ""))
        elif (
            self._profiler == "nsys"
            and self._report.complete
            and not await kernel_traces.send_nsys(self._site, found["calls"] if found else 0)
        ):
            await kernel_traces.send(self._site, {}, 0, "nsys recorded nothing")

    def _locate(self) -> tuple[str, float]:
        if self._pipe:
            self._pipe.read()
        return self._report.stage, self._report.seconds_in_call()

    def _order(self) -> dict[str, Any]:
        workload = self._trial.recipe.workload
        return {
            "path": str(workspace.inside(self._site.workspace, workload.path)),
            "function": workload.function,
            "params": from_table(workload.params),
            "profile": self._profiler,
            "profile_seconds": self._trial.profile_seconds or LONGEST_SAMPLING_SECONDS,
            "stop_file": str(self._stop_file),
            "scratch": str(self._site.places.scratch),
            "brief": self._trial.is_brief,
            "once": self._trial.times_second_call,
            "long_calls": self._trial.long_calls,
            "long_seconds": self._trial.long_seconds,
            "map": self._trial.map_process,
        }

    async def _run_probe(self, under: list[str]) -> None:
        site = self._site
        # A wrapper such as srun or sudo closes the descriptors that it does not know.
        paths = [
            site.places.scratch / name for name in ("fleet-order", "fleet-report") if self._trial.recipe.wrap or under
        ]
        with contextlib.ExitStack() as stack:
            pipe = stack.enter_context(contextlib.closing(Pipe(self._report.add, path=paths[1] if paths else None)))
            order: IO[bytes] = stack.enter_context(paths[0].open("w+b") if paths else nameless_file())
            order.write(json.dumps(self._order()).encode())
            order.seek(0)
            passed = [] if paths else [order.fileno(), pipe.writing]
            # Unbuffered, or the last lines before a crash or a hang would be lost.
            arguments = [os.fspath(site.places.venv / "bin" / "python"), "-u", str(_PROBE), *map(str, paths or passed)]
            self._pipe = pipe
            try:
                beside = self._sample if self._profiler == "stacks" else None
                variables = with_hook(site.variables.values, is_sampled=True) if beside else site.variables.values
                await self._execution.run([*under, *arguments], variables, passed, beside)
            finally:
                self._pipe = None

    async def _sample(self) -> None:
        """Once the workload is warm. What was sampled is kept, however the trial ends."""
        facts, execution = self._report.facts, self._execution
        while "pid" not in facts and execution.is_going():
            await execution.until(seconds=0.02)
            self._locate()
        if not execution.is_going():
            return
        pids = [pid for pid in execution.pids() if procfs.own_pid(pid) == facts["pid"]]
        if not pids:
            self._stop_file.touch()
            problems = dict.fromkeys(
                ("python", "native"), "the workload's process is not among those that fleet started"
            )
            self._site.emit(Event(profile=Profile(cell=self._trial.cell, problems=problems)))
            return

        def tree() -> list[int]:
            """From the probe on, without any wrapper."""
            every = execution.pids()
            return every[every.index(pids[0]) :] if pids[0] in every else []

        # A whole number of calls, so that it does not matter where in a call the samples begin.
        call, sampler = facts["warm_call"], self._site.sampler()
        seconds = min(math.ceil((self._trial.profile_seconds or 1) / call) * call, LONGEST_SAMPLING_SECONDS)
        try:
            sampling = sampler.sample(tree, seconds, execution.is_going, caller=pids[0])
            await asyncio.gather(sampling, self._site.look_at_work(execution.is_going))
            self._stop_file.touch()
            if call > _LONGEST_COUNTED_SECONDS and execution.is_going():
                self._sampled_enough = True
                execution.stop()
            await execution.until()
            self._locate()
            calls, looped = facts.get("looped", (1, call))
            met, flushes = facts.get("subnormals") or (False, False)
            await self._site.send_profile(
                sampler,
                Subject(facts["path"], facts.get("counts"), timed_loop_only=True),
                seconds_a_call=looped / calls,
                partial=call > LONGEST_SAMPLING_SECONDS,
                met_subnormals=met,
                flushes_subnormals=flushes,
            )
        finally:
            await sampler.aclose()
