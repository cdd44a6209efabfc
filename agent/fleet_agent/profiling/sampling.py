"""Runs perf and py-spy beside a trial's processes. Each of the tools has its own warden and memory limit."""

from __future__ import annotations

import asyncio
import collections
import re
import shutil
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Collection, Iterator

from fleet_agent.bridge import TO_START_PROGRAMS
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Login
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import Command, Pipe, ProcessTree
from fleet_agent.profiling import perf, py_spy

_START_SECONDS = 20
_FINISH_SECONDS = 120
_TOOL_BYTES = 4 << 30
_NATIVE_SAMPLES = 20_000
_PYTHON_SAMPLES = 3_000
_MOST_SPIES = 16
_STATE_SECONDS = 0.01
# The pauses before py-spy's retries. A process that has just started may not yet have granted it permission.
_ADMISSION_SECONDS = (0.1, 0.5)
_PERMISSION_HINT = "see kernel.yama.ptrace_scope, or a container's SYS_PTRACE"


@dataclass
class PythonProcess:
    # The file that py-spy writes.
    text: Path
    is_worker: bool
    is_native: bool = False
    # How often the process's state was read, and how often it was then sleeping while it had workers.
    looks: int = 0
    waiting_looks: int = 0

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


class _Tool:
    def __init__(self, name: str, command: Command, lock: int) -> None:
        self.name = name
        self.output = ""
        self._pipe = Pipe(self._on_output)
        self._tree = ProcessTree(command, self._pipe, lock)
        self._ended = asyncio.ensure_future(self._tree.wait())

    def _on_output(self, data: bytes) -> None:
        self.output = (self.output + data.decode(errors="replace"))[-4096:]

    async def prints(self, text: str) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while text not in self.output and not self._ended.done() and time.monotonic() < deadline:
            await asyncio.sleep(_STATE_SECONDS)
            self._pipe.read()
        return text in self.output

    async def finish(self, interrupt: bool) -> bool:
        """Waits for the tool to exit, and returns whether it succeeded."""
        if interrupt and not self._ended.done():
            self._tree.signal(signal.SIGINT)
        await asyncio.wait([self._ended], timeout=_START_SECONDS if interrupt else _FINISH_SECONDS)
        # When interrupted, perf terminates its own command, and exits by the same signal.
        return self._ended.done() and self._ended.result() in (0, -signal.SIGINT, -signal.SIGTERM)

    async def close(self) -> None:
        if not self._ended.done():
            self._tree.stop()
            await asyncio.wait([self._ended])
        self._pipe.close()

    @property
    def was_refused(self) -> bool:
        self._pipe.read()
        return bool(re.search("Permission [Dd]enied|not permitted", self.output))

    def problem(self) -> str:
        self._pipe.read()
        if not self._ended.done():
            return f"{self.name} did not answer in time"
        if self._tree.exit_report.excess_memory or self._ended.result() < 0:
            return f"{self.name} {'took too much memory' if self._tree.exit_report.excess_memory else 'crashed'}"
        if "perf_event_paranoid" in self.output:
            return "perf is not allowed (see kernel.perf_event_paranoid)"
        if self.was_refused:
            return f"{self.name} may not read the process ({_PERMISSION_HINT})"
        lines = [line.strip() for line in self.output.splitlines() if line.strip(" :") not in ("", "Error", perf.READY)]
        return f"{self.name} failed: {lines[0][:200] if lines else f'status {self._ended.result()}'}"


class Sampler:
    def __init__(self, folders: Folders, login: Login, scratch: Path, lock: int, with_times: bool) -> None:
        self.samples = Samples()
        # Callbacks: for when perf is sampling, and for each PID once py-spy has attached to it or has given up.
        self.on_perf_ready: Callable[[], None] = lambda: None
        self.on_python_attached: Callable[[int], None] = lambda pid: None
        self._folders = folders
        self._login = login
        self._scratch = scratch
        self._lock = lock
        self._tools: list[_Tool] = []
        self._perf = shutil.which("perf", path=login.variables.get("PATH", "")) or ""
        self._perf_options = [perf.QUICK, perf.OWN_CLOCK] if with_times else [perf.QUICK]
        self._perf_data = str(scratch / "fleet-perf.data")
        self._recorder: _Tool | None = None
        self._recorded = False
        self.fastest_hertz = 997 if with_times else 397
        self._spied: dict[int, PythonProcess] = {}
        # The names of the processes that py-spy was not allowed to read.
        self._refused: dict[int, str] = {}
        self._spies: dict[int, asyncio.Future[_Tool | None]] = {}

    def _start(self, name: str, arguments: list[str]) -> _Tool:
        variables = {key: value for key, value in self._login.variables.items() if key in (*TO_START_PROGRAMS, "PATH")}
        variables.update(HOME=str(self._scratch), LC_ALL="C")
        command = Command(arguments, variables, str(self._scratch), self._login.cpus, _TOOL_BYTES)
        self._tools.append(_Tool(name, command, self._lock))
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
        self._recorder = await self._start_perf(pids(), seconds)
        self.on_perf_ready()
        self._follow(pids(), pids(), seconds)
        await asyncio.gather(*self._spies.values())
        began, known = time.monotonic(), set(self._spies)
        while is_running() and time.monotonic() < began + (max(seconds, most_seconds) if needs_more() else seconds):
            present = pids()
            # py-spy cannot read an interpreter that has only just been started.
            self._follow(present, known, seconds)
            known = set(filter(procfs.is_python, present))
            self._count_states(present, caller)
            await asyncio.sleep(_STATE_SECONDS)
            passed = time.monotonic() - began - self.samples.seconds
            self.samples.seconds += passed
            if present and not known:
                self.samples.outside_python += passed
        await self._finish()

    def _follow(self, pids: list[int], attachable: Collection[int], seconds: float) -> None:
        for pid in (pid for pid in pids if pid in attachable and pid not in self._spies and procfs.is_python(pid)):
            if len(self._spies) >= _MOST_SPIES:
                self.on_python_attached(pid)
                continue
            is_worker = not self._spied.keys().isdisjoint(_ancestors(pid, pids))
            self._spied[pid] = PythonProcess(self._scratch / f"fleet-stacks-{pid}.txt", is_worker)
            self._spies[pid] = asyncio.ensure_future(self._spy_on(pid, seconds))

    def _count_states(self, pids: list[int], caller: int) -> None:
        states = {pid: state for pid, state in zip(pids, map(procfs.state, pids)) if state != "ended"}
        if not states:
            return
        spied = self._spied.keys() & states.keys()
        with_workers = {other for pid in spied if self._spied[pid].is_worker for other in _ancestors(pid, pids)}
        for pid in spied:
            self._spied[pid].looks += 1
            self._spied[pid].waiting_looks += pid in with_workers and states[pid] != "running"
        at_work = "running" if "running" in states.values() else list(states.values())[-1]
        self.samples.states[states.get(caller, at_work)] += 1

    async def _finish(self) -> None:
        spies = dict(zip(self._spies, await asyncio.gather(*self._spies.values())))
        tools = [tool for tool in (*spies.values(), self._recorder) if tool]
        ended_well = dict(zip(tools, await asyncio.gather(*(tool.finish(interrupt=True) for tool in tools))))
        problems = self.samples.problems
        for pid, spy in spies.items():
            if spy and ended_well[spy]:
                self.samples.processes.append(self._spied[pid])
            elif spy:
                problems["python"] = spy.problem()
        # If a main process was sampled, do not warn of others, which probably ended before py-spy could attach.
        if any(not spied.is_worker for spied in self.samples.processes):
            problems.pop("python", None)
        if self._refused and "python" not in problems:
            names = ", ".join(sorted(set(self._refused.values())))
            problems["processes"] = (
                f"py-spy may not read {len(self._refused)} of its processes ({names}; {_PERMISSION_HINT})"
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

    async def _start_perf(self, pids: list[int], seconds: float) -> _Tool | None:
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

    async def _spy_on(self, pid: int, seconds: float) -> _Tool | None:
        problems, is_first = self.samples.problems, pid == next(iter(self._spies))
        spy = await self._start_py_spy(pid, seconds, native=self._recorder is None)
        if spy is None and self._recorder is None:
            problems["native"] += f", and {problems.pop('python')}" if is_first else ""
            spy = await self._start_py_spy(pid, seconds, native=False)
        self.on_python_attached(pid)
        return spy

    async def _start_py_spy(self, pid: int, seconds: float, native: bool) -> _Tool | None:
        if not self._folders.py_spy.exists():
            self.samples.problems["python"] = "py-spy could not be had for this host"
            return None
        hertz = max(7, min(97 if native else self.fastest_hertz, int(_PYTHON_SAMPLES / seconds)))
        spied = self._spied[pid]
        arguments = py_spy.record_arguments(str(self._folders.py_spy), pid, hertz, str(spied.text), native)
        name = procfs.name(pid)
        for pause in (0, *_ADMISSION_SECONDS):
            await asyncio.sleep(pause)
            tool = self._start("py-spy", arguments)
            if await tool.prints(py_spy.READY):
                self._refused.pop(pid, None)
                spied.is_native = native
                return tool
            if not tool.was_refused:
                break
            self._refused[pid] = name
        self.samples.problems["python"] = tool.problem()
        return None


def _ancestors(pid: int, among: Collection[int]) -> Iterator[int]:
    pid = procfs.parent(pid)
    while pid in among:
        yield pid
        pid = procfs.parent(pid)
