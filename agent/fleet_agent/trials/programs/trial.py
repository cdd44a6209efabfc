"""The trial of a script or command."""

from __future__ import annotations

import asyncio
import time
from dataclasses import replace
from typing import Any

from fleet_agent.host.folders import remove
from fleet_agent.trials import workspace
from fleet_agent.trials.executions import Site
from fleet_agent.trials.programs import kernels, profiles
from fleet_agent.trials.programs.maps import Maps
from fleet_agent.trials.programs.program import Program
from fleet_agent.trials.programs.usage import Counters, peak_memory, usage_between, whole_usage
from fleet_proto.schema.agent_pb2 import Event
from fleet_proto.schema.evidence_pb2 import PROFILER_KERNELS, PROFILER_OPS, PURPOSE_PROFILE, Series, TrialResult

# Beside an execution of this length, being mapped costs too little to run it again for.
_LONG_SECONDS = 60


class ProgramTrial:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._trial = site.trial

    async def run(self, result: TrialResult) -> dict[str, Any]:
        """Fills in the result, and returns what a ProcessMap is made from."""
        if self._trial.purpose == PURPOSE_PROFILE:
            tracers = {
                PROFILER_OPS: profiles.trace_ops,
                PROFILER_KERNELS: kernels.by_nsys if self._trial.needs_nsys else kernels.by_torch,
            }
            profile = tracers.get(self._trial.profiler, profiles.sample)
            program, was_enough = await profile(self._site)
            if not (was_enough or program.has_ended_well):
                result.failure.CopyFrom(program.execution.failure())
            return {}
        program, facts = await (self._window if self._trial.recipe.HasField("window") else self._whole)(result)
        execution, peak = program.execution, peak_memory(program.execution.account)
        excess = peak if 0 < self._trial.memory_bytes < peak else 0
        if excess or not program.has_ended_well:
            result.failure.CopyFrom(execution.failure(excess_memory=excess))
            return {}
        figures = {**program.times(), "peak_rss": peak}
        result.series.extend(Series(name=name, samples=[figure]) for name, figure in figures.items())
        result.series.extend(execution.metrics.series())
        result.batch = 1
        result.frameworks.extend(facts.get("frameworks", []))
        execution.check_figures(result)
        return facts

    async def _whole(self, result: TrialResult) -> tuple[Program, dict[str, Any]]:
        """Mapping would add to the time, so it has an execution of its own before the first that is timed."""
        site = self._site
        if not self._trial.map_process:
            return await self._timed(result), {}
        said: list[Event] = []
        before = Counters([], site.cpus)
        program, maps, busiest = await self._rehearse(replace(site, emit=said.append))
        account, facts = program.execution.account, maps.facts()
        rehearsed = account.ended - account.began
        if program.execution.cut_short or account.excess_memory or rehearsed > _LONG_SECONDS:
            result.usage.CopyFrom(whole_usage(account, before, Counters([], site.cpus)))
            for event in said:
                site.emit(event)
        else:
            workspace.restore(site.folders, site.workspace, self._trial.recipe.files)
            site.folder.mkdir(parents=True, exist_ok=True)
            for litter in site.places.scratch.iterdir():
                remove(litter)
            program = await self._timed(result)
        # Threads can be seen only while they live, and so only in the rehearsal.
        for use in busiest.thread_use(None) if rehearsed else []:
            ran, queued = (
                part * result.usage.wall_seconds / rehearsed for part in (use.cpu_seconds, use.queued_seconds)
            )
            result.usage.threads.add(cpu_seconds=ran, queued_seconds=queued, cpus=use.cpus)
        return program, facts

    async def _timed(self, result: TrialResult) -> Program:
        program, before = Program(self._site, "time"), Counters([], self._site.cpus)
        await program.run()
        result.usage.CopyFrom(whole_usage(program.execution.account, before, Counters([], self._site.cpus)))
        return program

    @staticmethod
    async def _rehearse(site: Site) -> tuple[Program, Maps, Counters]:
        program = Program(site, "map")
        execution, maps, busiest = program.execution, Maps(program.hook), Counters([], site.cpus)

        async def watch() -> None:
            nonlocal busiest
            while execution.is_going():
                pids = execution.pids()
                maps.look(pids)
                busiest = max(busiest, Counters(pids, site.cpus), key=lambda counters: counters.demand)
                await execution.until(seconds=min(2, max(0.005, (time.monotonic() - execution.began) / 20)))

        async def watch_gpus() -> None:
            while execution.is_going() and maps.look_at_gpus(await site.gpus()):
                await execution.until(seconds=0.5)

        async def watch_both() -> None:
            await asyncio.gather(watch(), watch_gpus())

        await program.run(watch_both)
        return program, maps, busiest

    async def _window(self, result: TrialResult) -> tuple[Program, dict[str, Any]]:
        """The job is mapped once its window has closed, and then ended."""
        site = self._site
        program = Program(site, "map" if self._trial.map_process else "time")
        execution, metrics = program.execution, program.execution.metrics
        maps = Maps(program.hook) if self._trial.map_process else None

        async def follow() -> None:
            await execution.until(metrics.opened)
            before = Counters(execution.pids(), site.cpus)
            await execution.until(metrics.closed)
            if execution.is_going():
                after = Counters(execution.pids(), site.cpus)
                result.usage.CopyFrom(usage_between(before, after, len(metrics.moments) - 1))
                if maps:
                    maps.look(execution.pids(), is_last=True)
                    maps.look_at_gpus(await site.gpus())
                    await program.hook.hear(execution, program.hook.ask(execution))
                execution.stop()

        await program.run(follow)
        return program, maps.facts() if maps else {}
