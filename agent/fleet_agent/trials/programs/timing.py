"""The timed trials of a script or command: of all of it, or of its window."""

from __future__ import annotations

import asyncio
import os
import resource
import time
from dataclasses import replace
from typing import Iterable

from fleet_agent.host.folders import remove
from fleet_agent.probe.messages import Turn, Usage
from fleet_agent.probe.usage import Meter, Thread, from_rusage, read_threads, thread_uses
from fleet_agent.processes import procfs
from fleet_agent.trials import workspace
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.execution import Execution
from fleet_agent.trials.output.report import Samples
from fleet_agent.trials.programs.maps import Mapper
from fleet_agent.trials.programs.trial import ProgramTrial
from fleet_agent.trials.steps import Outcome
from fleet_proto.schema.agent_pb2 import Event

# Mapping adds so little to a rehearsal of this length that the rehearsal's own time can be used.
_LONG_REHEARSAL_SECONDS = 60


def timed_program(context: TrialContext) -> ProgramTrial:
    return _Window(context) if context.trial.recipe.HasField("window") else WholeProgram(context)


class _Timed(ProgramTrial):
    _meter: Meter

    def __init__(self, context: TrialContext) -> None:
        super().__init__(context)
        # Stays empty unless the trial maps its processes.
        self._mapper = Mapper()

    def _samples(self) -> Samples:
        return {name: [seconds] for name, seconds in self._times().items()} if self._ended_well() else {}

    def _usage(self) -> Usage | None:
        return self._meter.usage()

    async def stop(self) -> Outcome:
        execution, mapper = self._execution, self._mapper
        # The kernel's peak of the largest process. macOS gives it in bytes, and Linux in kilobytes.
        largest = resource.struct_rusage(execution.exit_report.resources).ru_maxrss
        peak = largest if os.uname().sysname == "Darwin" else largest * 1024
        report = mapper.report._replace(batch=1, peak_rss=peak, usage=self._usage())
        return Outcome(execution, self._ended_well(), self._wording(), report, mapper.processes, mapper.search_paths)


class _Window(_Timed):
    """Is ready when the window opens. Its only turn is the window. The program is then mapped if asked, and ended."""

    async def start(self) -> None:
        self._launch(self._context, loads_probe=self._context.trial.map_process)
        self._meter = Meter(self._context.cpus, self._execution.pids, lambda: live_counters(self._execution.pids()))

    async def take_turn(self, turn: Turn) -> Samples:
        execution, is_mapped = self._execution, self._context.trial.map_process
        self._meter.start()
        await execution.until(execution.metrics.closed)
        if execution.is_running():
            self._meter.stop(calls=max(0, len(execution.metrics.moments) - 1))
            if is_mapped:
                self._mapper.look(execution.pids(), is_last=True)
                self._mapper.note_gpus(await self._context.gpus())
                await self._hook.request_reports(execution)
            await self._terminate()
        await self._wait()
        if is_mapped:
            self._mapper.finish(self._hook)
        return self._samples()


class WholeProgram(_Timed):
    """Each turn runs the program once. Mapping would add to its time, so the set-up is a rehearsal that is mapped."""

    async def start(self) -> None:
        # The counters of an execution are all zero until it has ended.
        self._meter = Meter(self._context.cpus, pids=list, counters=lambda: _ended_counters(self._execution))
        self._rehearsal_is_next_turn = False
        # The events of an execution that is not timed are held back, and dropped if a timed one follows it.
        self._held_events: list[Event] = []
        # The rehearsal's threads when they had done the most work, in seconds per second of the rehearsal.
        self._threads: list[Thread] = []

    def _launch_untimed(self, loads_probe: bool) -> None:
        context, self._held_events = self._context, []
        self._launch(replace(context, job=replace(context.job, emit=self._held_events.append), layout=0), loads_probe)
        self._meter.start()

    def _keep_untimed(self) -> None:
        """Lets the execution that has just ended count as the next turn."""
        self._rehearsal_is_next_turn = True
        for event in self._held_events:
            self._context.job.emit(event)

    async def ready(self) -> None:
        if not self._context.trial.map_process:
            return
        self._launch_untimed(loads_probe=True)
        await asyncio.gather(self._watch_processes(is_rehearsal=True), self._watch_gpus())
        self._mapper.finish(self._hook)
        exit_report = self._execution.exit_report
        seconds = exit_report.ended - exit_report.began
        # A group's members start their programs together only once in a trial.
        is_dear = self._context.peers or seconds > _LONG_REHEARSAL_SECONDS
        if self._execution.cut_short or exit_report.excess_memory or is_dear:
            self._keep_untimed()
        else:
            self._undo_untimed()

    async def take_turn(self, turn: Turn) -> Samples:
        if not self._rehearsal_is_next_turn:
            self._launch(replace(self._context, layout=0), loads_probe=False)
            self._meter.start()
            # Which member of a group is late is judged by the threads of every trial.
            await (self._watch_processes(is_rehearsal=False) if self._context.peers else self._wait())
        self._rehearsal_is_next_turn = False
        self._meter.stop(calls=1)
        return self._samples()

    def _usage(self) -> Usage | None:
        """Threads can be read only while they live, so their use is scaled from the rehearsal."""
        usage = self._meter.usage()
        if usage:
            usage["threads"] = thread_uses(_scaled(self._threads, usage["wall_seconds"]))
        return usage

    async def _watch_processes(self, is_rehearsal: bool) -> None:
        """Waits for the execution's end, and keeps what its threads have used."""
        execution = self._execution
        busiest: list[Thread] = []
        while execution.is_running():
            pids = execution.pids()
            if is_rehearsal:
                self._look_at_rehearsal(pids)
            threads = list(read_threads(pids).values())
            busiest = max(busiest, threads, key=lambda seen: sum(each.ran + each.queued for each in seen))
            await execution.until(seconds=min(2, max(0.005, (time.monotonic() - execution.began) / 20)))
        await self._wait()
        seconds = execution.exit_report.ended - execution.exit_report.began
        if seconds:
            self._threads = _scaled(busiest, 1 / seconds)

    def _look_at_rehearsal(self, pids: list[int]) -> None:
        self._mapper.look(pids)

    async def _watch_gpus(self) -> None:
        while self._execution.is_running():
            gpus = await self._context.gpus()
            if not gpus:
                return
            self._mapper.note_gpus(gpus)
            await self._execution.until(seconds=0.5)

    def _undo_untimed(self) -> None:
        context = self._context
        workspace.restore(context.job.folders, context.workspace, context.trial.recipe.files)
        context.folder.mkdir(parents=True, exist_ok=True)
        for path in context.places.scratch.iterdir():
            remove(path)


def _scaled(threads: list[Thread], factor: float) -> list[Thread]:
    return [each._replace(ran=each.ran * factor, queued=each.queued * factor) for each in threads]


def _ended_counters(execution: Execution) -> Usage:
    return from_rusage(resource.struct_rusage(execution.exit_report.resources), execution.own_seconds)


def live_counters(pids: Iterable[int]) -> Usage:
    """Sums the counters of running processes and of their ended children."""
    stats, tick = [*filter(None, map(procfs.stat, pids))], 1 / os.sysconf("SC_CLK_TCK")

    def total(own_field: int, childrens_field: int) -> int:
        return sum(int(stat[own_field]) + int(stat[childrens_field]) for stat in stats)

    return Usage(
        wall_seconds=time.monotonic(),
        minor_faults=total(7, 8),
        major_faults=total(9, 10),
        user_seconds=tick * total(11, 13),
        system_seconds=tick * total(12, 14),
    )
