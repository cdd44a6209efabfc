"""A sampler's process, under a warden of its own, and the words for its failure."""

from __future__ import annotations

import asyncio
import re
import signal
import time

from fleet_agent.processes.trees import Command, Pipe, ProcessTree
from fleet_agent.profiling import perf

PERMISSION_HINT = "see kernel.yama.ptrace_scope, or a container's SYS_PTRACE"
_START_SECONDS = 20
_FINISH_SECONDS = 120
_POLL_SECONDS = 0.01


class Tool:
    def __init__(self, name: str, command: Command, lock: int) -> None:
        self.name = name
        self.output = ""
        self._is_closed = False
        self._pipe = Pipe(self._on_output)
        self._tree = ProcessTree(command, self._pipe, lock)
        self._ended = asyncio.ensure_future(self._tree.wait())

    def _on_output(self, data: bytes) -> None:
        self.output = (self.output + data.decode(errors="replace"))[-4096:]

    async def prints(self, text: str) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while text not in self.output and not self._ended.done() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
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
        if not self._is_closed:
            self._is_closed = True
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
            return f"{self.name} may not read the process ({PERMISSION_HINT})"
        lines = [line.strip() for line in self.output.splitlines() if line.strip(" :") not in ("", "Error", perf.READY)]
        return f"{self.name} failed: {lines[0][:200] if lines else f'status {self._ended.result()}'}"
