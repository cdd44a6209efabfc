"""Runs the samplers beside a trial that calls its workload over and over. Each has a warden and limits of its own."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import math
import re
import shutil
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from fleet_agent import perf, py_spy, warden
from fleet_agent.bridge import TO_START_PROGRAMS
from fleet_agent.folders import Folders
from fleet_agent.logins import Login
from fleet_agent.processes import Command, Pipe, ProcessTree
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS

_START_SECONDS = 20
_FINISH_SECONDS = 120
_TOOL_BYTES = 4 << 30
_NATIVE_SAMPLES = 20_000
_PYTHON_SAMPLES = 3_000
_STATE_SECONDS = 0.01
# By the kernel function in which a thread sleeps.
_SLEEPS = (
    ("lock", "futex"),
    ("sleep", "nanosleep|hrtimer"),
    ("child", "do_wait"),
    ("io", "poll|select|pipe|sk_|sock|unix|io_"),
)


@dataclass
class Samples:
    """Files in the trial's scratch folder; absent where the tool failed."""

    native_text: Path | None = None
    stacks_text: Path | None = None
    stacks_are_native: bool = False
    partial: bool = False
    states: collections.Counter[str] = field(default_factory=collections.Counter)
    problems: dict[str, str] = field(default_factory=dict)


class _Tool:
    def __init__(self, name: str, command: Command, lock: int) -> None:
        self.name = name
        self.said = ""
        self._output = Pipe(self._hear)
        self._tree = ProcessTree(command, self._output, lock)
        self._ended = asyncio.ensure_future(self._tree.wait())

    def _hear(self, data: bytes) -> None:
        self.said = (self.said + data.decode(errors="replace"))[-4096:]

    async def says(self, text: str) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while text not in self.said and not self._ended.done() and time.monotonic() < deadline:
            await asyncio.sleep(_STATE_SECONDS)
            self._output.read()
        return text in self.said

    async def finish(self, interrupt: bool) -> bool:
        """Whether it ended well."""
        if interrupt and not self._ended.done():
            self._tree.signal(signal.SIGINT)
        await asyncio.wait([self._ended], timeout=_START_SECONDS if interrupt else _FINISH_SECONDS)
        # perf passes on the end of its own command, which it brings about itself.
        return self._ended.done() and self._ended.result() in (0, -signal.SIGINT, -signal.SIGTERM)

    async def close(self) -> None:
        if not self._ended.done():
            self._tree.stop()
            await asyncio.wait([self._ended])
        self._output.close()

    def why(self) -> str:
        self._output.read()
        if not self._ended.done():
            return f"{self.name} did not answer in time"
        if self._tree.excess_memory or self._ended.result() < 0:
            return f"{self.name} {'took too much memory' if self._tree.excess_memory else 'crashed'}"
        if "perf_event_paranoid" in self.said:
            return "perf is not allowed (see kernel.perf_event_paranoid)"
        if re.search("Permission [Dd]enied|not permitted", self.said):
            return f"{self.name} may not read the process (see kernel.yama.ptrace_scope, or a container's SYS_PTRACE)"
        lines = [line.strip() for line in self.said.splitlines() if line.strip(" :") not in ("", "Error", perf.READY)]
        return f"{self.name} failed: {lines[0][:200] if lines else f'status {self._ended.result()}'}"


class Sampler:
    def __init__(self, folders: Folders, login: Login, scratch: Path, lock: int) -> None:
        self.samples = Samples()
        self._folders = folders
        self._login = login
        self._scratch = scratch
        self._lock = lock
        self._tools: list[_Tool] = []
        self._perf = shutil.which("perf", path=login.variables.get("PATH", "")) or ""
        self._perf_options = [perf.QUICK]
        self._perf_data = str(scratch / "fleet-perf.data")
        self._recorded = False

    def _start(self, name: str, arguments: list[str]) -> _Tool:
        variables = {key: value for key, value in self._login.variables.items() if key in (*TO_START_PROGRAMS, "PATH")}
        variables.update(HOME=str(self._scratch), LC_ALL="C")
        command = Command(arguments, variables, str(self._scratch), self._login.cpus, _TOOL_BYTES)
        self._tools.append(_Tool(name, command, self._lock))
        return self._tools[-1]

    async def aclose(self) -> None:
        while self._tools:
            await self._tools.pop().close()

    async def sample(self, pid: int, seconds: float, seconds_a_call: float, going: Callable[[], bool]) -> None:
        """For a whole number of calls, so that it does not matter where in a call the samples begin."""
        samples = self.samples
        whole_calls = math.ceil(seconds / seconds_a_call) * seconds_a_call
        samples.partial = seconds_a_call > LONGEST_SAMPLING_SECONDS
        seconds = min(whole_calls, LONGEST_SAMPLING_SECONDS)

        recorder = await self._start_perf(pid, seconds)
        spy = await self._start_py_spy(pid, seconds, native=recorder is None)
        if spy is None and recorder is None:
            samples.problems["native"] += f", and {samples.problems.pop('python')}"
            spy = await self._start_py_spy(pid, seconds, native=False)
        deadline = time.monotonic() + seconds
        while going() and time.monotonic() < deadline:
            samples.states[_state(pid)] += 1
            await asyncio.sleep(_STATE_SECONDS)

        tools = [tool for tool in (spy, recorder) if tool]
        for tool, ended_well in zip(tools, await asyncio.gather(*(tool.finish(interrupt=True) for tool in tools))):
            if not ended_well:
                samples.problems["python" if tool is spy else "native"] = tool.why()
            elif tool is spy:
                samples.stacks_text = self._scratch / "fleet-stacks.txt"
            else:
                self._recorded = True

    async def name_addresses(self) -> None:
        """Once the trial has ended, since it takes a CPU for seconds."""
        if self._recorded:
            text = self._scratch / "fleet-perf.txt"
            script = self._start(
                "perf", perf.script_arguments(self._perf, self._perf_data, str(text), self._perf_options)
            )
            if await script.finish(interrupt=False):
                self.samples.native_text = text
            else:
                self.samples.problems["native"] = script.why()

    async def _start_perf(self, pid: int, seconds: float) -> _Tool | None:
        if not self._perf:
            self.samples.problems["native"] = "the host has no perf"
            return None
        pids = [pid, *warden.descendants(pid)]
        threads = sum(len(list(Path(f"/proc/{each}/task").glob("*"))) for each in pids)
        running = max(1, min(threads, len(self._login.cpus)))
        hertz = max(7, min(1999, int(_NATIVE_SAMPLES / seconds / running))) | 1
        tool = self._start("perf", perf.record_arguments(self._perf, pids, hertz, self._perf_data, self._perf_options))
        if await tool.says(perf.READY):
            return tool
        if self._perf_options and "unknown option" in tool.said:
            self._perf_options = []
            return await self._start_perf(pid, seconds)
        self.samples.problems["native"] = tool.why()
        return None

    async def _start_py_spy(self, pid: int, seconds: float, native: bool) -> _Tool | None:
        if not self._folders.py_spy.exists():
            self.samples.problems["python"] = "py-spy could not be had for this host"
            return None
        hertz = max(7, min(97 if native else 397, int(_PYTHON_SAMPLES / seconds)))
        output = str(self._scratch / "fleet-stacks.txt")
        tool = self._start("py-spy", py_spy.record_arguments(str(self._folders.py_spy), pid, hertz, output, native))
        if await tool.says(py_spy.READY):
            self.samples.stacks_are_native = native
            return tool
        self.samples.problems["python"] = tool.why()
        return None


def _state(pid: int) -> str:
    with contextlib.suppress(OSError, IndexError):
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
        if state != b"S":
            return "io" if state == b"D" else "running"
        place = Path(f"/proc/{pid}/wchan").read_text()
        return next((kind for kind, pattern in _SLEEPS if re.search(pattern, place)), "other")
    return "other"
