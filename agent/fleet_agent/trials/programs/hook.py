"""The agent's end of probe/hook: a folder that the Python processes of one execution report to."""

from __future__ import annotations

import bisect
import contextlib
import json
import os
import tempfile
import time
from pathlib import Path

from fleet_agent.probe.programs.hooked import ASK
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import Account
from fleet_agent.profiling.admission import with_hook
from fleet_agent.trials.executions import Execution, Site
from fleet_agent.trials.output.report import Report

_LONGEST_ANSWER_SECONDS = 60
_MOST_STARTUP_BYTES = 8 << 20


class Startup:
    """The moments in which some Python process was starting or importing, or the first one was ending."""

    def __init__(self, lines: list[str], account: Account) -> None:
        spans, self.exit_seconds = [], 0.0
        for line in lines:
            with contextlib.suppress(ValueError):
                pid, began, ended = map(float, line.split())
                if ended < 0 and pid == account.pid:
                    self.exit_seconds = max(0.0, account.ended - began)
                elif ended > 0:
                    spans.append((max(began, account.began), min(ended, account.ended)))
        self._exit = account.ended - self.exit_seconds
        # Each span's beginning and end, in turn.
        self._edges: list[float] = []
        for began, ended in sorted((began, min(ended, self._exit)) for began, ended in spans):
            if self._edges and began <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], ended)
            elif began < ended:
                self._edges += [began, ended]
        self.seconds = sum(self._edges[1::2]) - sum(self._edges[::2])

    def holds(self, moment: float) -> bool:
        return moment > self._exit or bisect.bisect(self._edges, moment) % 2 == 1


class Hook:
    def __init__(self, site: Site, mode: str, is_sampled: bool) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fleet-", dir=site.places.scratch))
        trial, values = site.trial, site.variables.values
        order = {
            "window": trial.recipe.HasField("window"),
            "profile_seconds": trial.profile_seconds,
            "peak_rss": trial.timed_peak_bytes,
        }
        (self.folder / "order").write_text(json.dumps(order))
        (self.folder / "startup").touch()
        self.variables = {**with_hook(values, is_sampled), "FLEET_PROBE": f"{mode}:{self.folder}"}

    def let_go(self, pid: int) -> None:
        """A process that waits to be sampled."""
        (self.folder / f"{procfs.own_pid(pid)}.go").touch()

    def startup(self, account: Account) -> Startup:
        with (self.folder / "startup").open(errors="replace") as file:
            return Startup(file.readlines(_MOST_STARTUP_BYTES), account)

    def reports(self) -> dict[int, Report]:
        """By each process's own idea of its pid."""
        reports = {}
        for path in self.folder.glob("*.facts"):
            reports[int(path.stem)] = Report()
            reports[int(path.stem)].add(path.read_bytes())
        return reports

    @staticmethod
    def ask(execution: Execution) -> list[int]:
        """Signals the processes that have the hook's handler."""
        asked = [pid for pid in execution.pids() if procfs.is_python(pid) and procfs.catches(pid, ASK)]
        for pid in asked:
            with contextlib.suppress(OSError):
                os.kill(pid, ASK)
        return asked

    async def hear(self, execution: Execution, asked: list[int]) -> None:
        """Python answers only between two bytecodes, which a worker that waits in native code may never reach."""
        began = time.monotonic()
        while execution.is_going() and time.monotonic() < began + _LONGEST_ANSWER_SECONDS:
            reports = self.reports()
            silent = [pid for pid in asked if not reports.get(procfs.own_pid(pid), Report()).complete]
            states = {procfs.state(pid) for pid in silent} - {"ended"}
            if not states or ("running" not in states and time.monotonic() > began + 2):
                return
            await execution.until(seconds=0.05)
