"""Runs perf and py-spy beside a trial's processes. Each of the tools has its own warden and memory limit."""

from __future__ import annotations

import asyncio
import collections
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Collection, Iterator

from fleet_agent.bridge import TO_START_PROGRAMS
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Login
from fleet_agent.probe.process import lines, mapped_code
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import Command
from fleet_agent.profiling import perf, py_spy
from fleet_agent.profiling.tools import PERMISSION_HINT, Tool
from fleet_proto.protocol import CLIENT, SERVER

_TOOL_BYTES = 4 << 30
_NATIVE_SAMPLES = 20_000
_PYTHON_SAMPLES = 3_000
_MOST_SPIES = 16
# Native stacks pause a process for about a millisecond each, so they are taken less often, and of fewer processes.
_JOINED_HERTZ, _MOST_JOINED = 97, 4
# A process counts as held up if py-spy keeps it paused for this many looks in a row, and this share of the time in all.
_HELD_LOOKS, _HELD_SHARE = 3, 0.08
# Sampling goes on for as long as a process was held up. Beyond this, its native stacks are given up.
_MOST_HELD_SECONDS = 1.5
_LOOKS_BETWEEN_MAPS = 20
_IDLE_SHARE = 0.05
_STATE_SECONDS = 0.01
# The pauses before py-spy's retries. A process that has just started may not yet have granted it permission.
_ADMISSION_SECONDS = (0.1, 0.5)


@dataclass
class PythonProcess:
    name: str
    is_worker: bool
    # The files of the py-spy that takes only Python's stacks, and of the one that joins them with native stacks.
    plain_text: Path | None = None
    joined_text: Path | None = None
    # How often the process's state was read, and how often it was then running, or sleeping while it had workers.
    looks: int = 0
    running_looks: int = 0
    waiting_looks: int = 0
    # For how many looks py-spy has now kept the process paused, and for how long it has held it up in all.
    paused_looks: int = 0
    held_seconds: float = 0

    def was_held_up(self, seconds: float) -> bool:
        """py-spy reads a large library's symbols while the process is paused, which the plain samples take for work."""
        return self.held_seconds > _HELD_SHARE * seconds

    @property
    def is_idle(self) -> bool:
        return self.running_looks < _IDLE_SHARE * self.looks

    @property
    def waited(self) -> float:
        return self.waiting_looks / max(1, self.looks)


@dataclass
class Samples:
    """What the samplers gathered. The files are in the trial's scratch folder, and absent if their tool failed."""

    native_text: Path | None = None
    processes: list[PythonProcess] = field(default_factory=list)
    states: collections.Counter[str] = field(default_factory=collections.Counter)
    seconds: float = 0
    # The part of `seconds` in which the tree had no Python process.
    outside_python: float = 0
    problems: dict[str, str] = field(default_factory=dict)
    # The names of all processes by their PIDs, and the libraries of those that have joined stacks.
    names: dict[int, str] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)


class Sampler:
    def __init__(
        self, folders: Folders, login: Login, scratch: Path, lock: int, with_times: bool, joins: bool = False
    ) -> None:
        self.samples = Samples()
        self._joins = joins
        # Callbacks: for when perf is sampling, and for each PID once py-spy has attached to it or has given up.
        self.on_perf_ready: Callable[[], None] = lambda: None
        self.on_python_attached: Callable[[int], None] = lambda pid: None
        # If set, these processes are sampled too, and every process is named SERVER or CLIENT.
        self.server_pids: Callable[[], list[int]] | None = None
        self._folders = folders
        self._login = login
        self._scratch = scratch
        self._lock = lock
        self._tools: list[Tool] = []
        self._perf = shutil.which("perf", path=login.variables.get("PATH", "")) or ""
        self._perf_options = [perf.QUICK, perf.OWN_CLOCK] if with_times else [perf.QUICK]
        self._perf_data = str(scratch / "fleet-perf.data")
        self._recorder: Tool | None = None
        self._recorded = False
        self.fastest_hertz = 997 if with_times else 397
        self._spied: dict[int, PythonProcess] = {}
        # The names of the processes that py-spy was not allowed to read.
        self._refused: dict[int, str] = {}
        self._spies: dict[int, asyncio.Future[list[Tool]]] = {}

    def _start(self, name: str, arguments: list[str]) -> Tool:
        variables = {key: value for key, value in self._login.variables.items() if key in (*TO_START_PROGRAMS, "PATH")}
        variables.update(HOME=str(self._scratch), LC_ALL="C")
        command = Command(arguments, variables, str(self._scratch), self._login.cpus, _TOOL_BYTES)
        self._tools.append(Tool(name, command, self._lock))
        return self._tools[-1]

    async def aclose(self) -> None:
        for starting in self._spies.values():
            starting.cancel()
        while self._tools:
            await self._tools.pop().close()

    async def sample(
        self,
        pids: Callable[[], list[int]],
        seconds: float,
        is_running: Callable[[], bool],
        caller: int = 0,
        most_seconds: float = 0,
        needs_more: Callable[[], bool] = lambda: True,
    ) -> None:
        """Samples for `seconds`, and then up to `most_seconds` while `needs_more`. New processes are sampled too.

        Also counts the states (running, sleeping) of the `caller` PID, or else of whichever process is running.
        """
        pids = self._with_server(pids)
        self._recorder = await self._start_perf(pids(), seconds)
        self.on_perf_ready()
        self._follow(pids(), pids(), seconds)
        await asyncio.gather(*self._spies.values())
        began, known, passed = time.monotonic(), set(self._spies), 0.0
        lost = 0.0
        while is_running() and self.samples.seconds - lost < (max(seconds, most_seconds) if needs_more() else seconds):
            present = pids()
            # py-spy cannot read an interpreter that has only just been started.
            self._follow(present, known, seconds)
            known = set(filter(procfs.is_python, present))
            if not self._look_at_spied(present, passed):
                self._count_states(present, caller)
            await asyncio.sleep(_STATE_SECONDS)
            passed = time.monotonic() - began - self.samples.seconds
            self.samples.seconds += passed
            lost = max([lost, *(min(each.held_seconds, _MOST_HELD_SECONDS) for each in self._spied.values())])
            if await self._give_up_slow_joining(seconds):
                lost = time.monotonic() - began
            if present and not known:
                self.samples.outside_python += passed
        await self._finish()

    def _with_server(self, pids: Callable[[], list[int]]) -> Callable[[], list[int]]:
        return lambda: [*pids(), *(self.server_pids or list)()]

    def _name(self, pid: int) -> str:
        return procfs.name(pid) if not self.server_pids else SERVER if pid in self.server_pids() else CLIENT

    def _follow(self, pids: list[int], attachable: Collection[int], seconds: float) -> None:
        for pid in (pid for pid in pids if pid in attachable and pid not in self._spies and procfs.is_python(pid)):
            if len(self._spies) >= _MOST_SPIES:
                self.on_python_attached(pid)
                continue
            is_worker = not self._spied.keys().isdisjoint(_ancestors(pid, pids))
            self._spied[pid] = PythonProcess(self._name(pid), is_worker)
            self._spies[pid] = asyncio.ensure_future(self._spy_on(pid, seconds))

    def _look_at_spied(self, pids: list[int], passed: float) -> bool:
        """Notes the processes' names and libraries, and returns whether py-spy has one of them paused."""
        self.samples.names.update({pid: self._name(pid) for pid in pids if pid not in self.samples.names})
        self.samples.names.update({pid: spied.name for pid, spied in self._spied.items()})
        joined = {pid: spied for pid, spied in self._spied.items() if spied.joined_text and pid in pids}
        for pid, spied in joined.items():
            spied.paused_looks = spied.paused_looks + 1 if procfs.stat(pid)[:1] == ["t"] else 0
            spied.held_seconds += passed if spied.paused_looks >= _HELD_LOOKS else 0
            if spied.looks % _LOOKS_BETWEEN_MAPS == 1:
                self.samples.libraries.update(mapped_code(lines(f"/proc/{pid}/maps")))
        return any(spied.paused_looks for spied in joined.values())

    async def _give_up_slow_joining(self, seconds: float) -> bool:
        """Starts anew, without native stacks, if those keep a process from running. Returns whether it did."""
        is_slow = any(each.held_seconds > _MOST_HELD_SECONDS for each in self._spied.values())
        if not (is_slow and self._joins and self._recorder):
            return False
        self._joins = False
        for pid, spied in self._spied.items():
            if spied.joined_text:
                await asyncio.gather(*(tool.close() for tool in await self._spies[pid]))
                self._spied[pid] = PythonProcess(spied.name, spied.is_worker)
                self._spies[pid] = asyncio.ensure_future(self._spy_on(pid, seconds))
        await asyncio.gather(*self._spies.values())
        self.samples.problems["joined"] = "taking them kept the process from running"
        return True

    def _count_states(self, pids: list[int], caller: int) -> None:
        states = {pid: state for pid, state in zip(pids, map(procfs.state, pids)) if state != "ended"}
        if not states:
            return
        spied = self._spied.keys() & states.keys()
        with_workers = {other for pid in spied if self._spied[pid].is_worker for other in _ancestors(pid, pids)}
        for pid in spied:
            self._spied[pid].looks += 1
            self._spied[pid].running_looks += states[pid] == "running"
            self._spied[pid].waiting_looks += pid in with_workers and states[pid] != "running"
        at_work = "running" if "running" in states.values() else list(states.values())[-1]
        self.samples.states[states.get(caller, at_work)] += 1

    async def _finish(self) -> None:
        spies = dict(zip(self._spies, await asyncio.gather(*self._spies.values())))
        tools = [*(tool for own in spies.values() for tool in own), *filter(None, [self._recorder])]
        ended_well = dict(zip(tools, await asyncio.gather(*(tool.finish(interrupt=True) for tool in tools))))
        problems = self.samples.problems
        for pid, own in spies.items():
            if any(ended_well[spy] for spy in own):
                self.samples.processes.append(self._spied[pid])
            elif own:
                problems["python"] = own[0].problem()
        # If a main process was sampled, do not warn of others, which probably ended before py-spy could attach.
        if any(not spied.is_worker for spied in self.samples.processes):
            problems.pop("python", None)
        if self._refused and "python" not in problems:
            names = ", ".join(sorted(set(self._refused.values())))
            problems["processes"] = (
                f"py-spy may not read {len(self._refused)} of its processes ({names}; {PERMISSION_HINT})"
            )
        self._recorded = bool(self._recorder and ended_well[self._recorder])
        if self._recorder and not self._recorded:
            problems["native"] = self._recorder.problem()

    async def symbolize(self) -> None:
        """Runs `perf script` to name the addresses. Call this after the trial, since it takes a CPU for seconds."""
        if self._recorded:
            text = self._scratch / "fleet-perf.txt"
            script = self._start(
                "perf", perf.script_arguments(self._perf, self._perf_data, str(text), self._perf_options)
            )
            if await script.finish(interrupt=False):
                self.samples.native_text = text
            else:
                self.samples.problems["native"] = script.problem()

    async def _start_perf(self, pids: list[int], seconds: float) -> Tool | None:
        if not self._perf:
            self.samples.problems["native"] = "the host has no perf"
            return None
        threads = sum(len(list(Path(f"/proc/{each}/task").glob("*"))) for each in pids)
        running = max(1, min(threads, len(self._login.cpus)))
        hertz = max(7, min(1999, int(_NATIVE_SAMPLES / seconds / running))) | 1
        tool = self._start("perf", perf.record_arguments(self._perf, pids, hertz, self._perf_data, self._perf_options))
        if await tool.prints(perf.READY):
            return tool
        if perf.QUICK in self._perf_options and "unknown option" in tool.output:
            self._perf_options.remove(perf.QUICK)
            return await self._start_perf(pids, seconds)
        # perf refuses the whole list of PIDs if one of the processes has just ended.
        living = [pid for pid in pids if procfs.state(pid) != "ended"]
        if 0 < len(living) < len(pids):
            return await self._start_perf(living, seconds)
        self.samples.problems["native"] = tool.problem()
        return None

    async def _spy_on(self, pid: int, seconds: float) -> list[Tool]:
        """Starts a py-spy for Python's stacks and one for joined stacks. Without perf, the second serves for both."""
        problems, place = self.samples.problems, list(self._spies).index(pid)
        if self._recorder is None:
            spies = [await self._start_py_spy(pid, seconds, native=True)]
            if not any(spies):
                problems["native"] += f", and {problems.pop('joined')}" if place == 0 else ""
                spies = [await self._start_py_spy(pid, seconds, native=False)]
        else:
            kinds = (False, True) if self._joins and place < _MOST_JOINED else (False,)
            spies = await asyncio.gather(*(self._start_py_spy(pid, seconds, native) for native in kinds))
        if place or not any(spies) or self._recorder is None:
            problems.pop("joined", None)
        self.on_python_attached(pid)
        return [spy for spy in spies if spy]

    async def _start_py_spy(self, pid: int, seconds: float, native: bool) -> Tool | None:
        level = "joined" if native else "python"
        if not self._folders.py_spy.exists():
            self.samples.problems[level] = "py-spy could not be had for this host"
            return None
        hertz = max(7, min(_JOINED_HERTZ if native else self.fastest_hertz, int(_PYTHON_SAMPLES / seconds)))
        spied, text = self._spied[pid], self._scratch / f"fleet-{level}-{pid}.txt"
        arguments = py_spy.record_arguments(str(self._folders.py_spy), pid, hertz, str(text), native)
        for pause in (0, *_ADMISSION_SECONDS):
            await asyncio.sleep(pause)
            tool = self._start("py-spy", arguments)
            if await tool.prints(py_spy.READY):
                self._refused.pop(pid, None)
                setattr(spied, "joined_text" if native else "plain_text", text)
                return tool
            if not tool.was_refused:
                break
            self._refused[pid] = spied.name
        self.samples.problems[level] = tool.problem()
        return None


def _ancestors(pid: int, among: Collection[int]) -> Iterator[int]:
    pid = procfs.parent(pid)
    while pid in among:
        yield pid
        pid = procfs.parent(pid)
