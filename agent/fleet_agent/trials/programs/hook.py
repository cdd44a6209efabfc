"""The agent's end of probe/hook: a folder to which all Python processes of one execution report."""

from __future__ import annotations

import json
import tempfile
import time
from pathlib import Path
from typing import Callable

from fleet_agent.probe.hooked import REQUEST_SIGNAL
from fleet_agent.probe.messages import Report
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import ExitReport
from fleet_agent.profiling.admission import signal_pythons, with_hook
from fleet_agent.profiling.startup import Startup
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.execution import Execution
from fleet_agent.trials.output.report import ReportReader

_ANSWER_TIMEOUT_SECONDS = 60
_SLEEPERS_TIMEOUT_SECONDS = 2
_MOST_STARTUP_BYTES = 8 << 20


class Hook:
    def __init__(self, context: TrialContext, loads_probe: bool, is_endless: bool = False) -> None:
        """Without `loads_probe`, the processes only note their start-up, which does not disturb a timing.

        A program that `is_endless` reports on request, like one with a window.
        """
        # The processes whose reports have been requested.
        self.asked: list[int] = []
        self.folder = Path(tempfile.mkdtemp(prefix="fleet-", dir=context.places.scratch))
        has_window, peak = is_endless or context.trial.recipe.HasField("window"), context.trial.timed_peak_bytes
        order = context.order(self.folder)._replace(has_window=has_window, timed_peak_bytes=peak)
        (self.folder / "order").write_text(json.dumps(order._asdict()))
        (self.folder / "startup").touch()
        self.variables = with_hook(context.variables.values, is_sampled=context.mode == "stacks")
        self.variables["FLEET_PROBE"] = f"{'probe' if loads_probe else 'time'}:{self.folder}"
        if loads_probe and order.maps_process and "LD_DEBUG" not in self.variables:
            # Has glibc's loader log the libraries that it loads, for maps.py.
            self.variables.update(LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(self.folder / "loader"))
        if has_window:
            # Otherwise the metrics would arrive only when a buffer is full.
            self.variables.setdefault("PYTHONUNBUFFERED", "1")

    def release(self, pid: int) -> None:
        """Lets a process go on that has been waiting for py-spy to attach."""
        (self.folder / f"{procfs.own_pid(pid)}.go").touch()

    def startup(self, exit_report: ExitReport, clock: Callable[[float], float] = float) -> Startup:
        with (self.folder / "startup").open(errors="replace") as file:
            return Startup(file.readlines(_MOST_STARTUP_BYTES), exit_report, clock)

    def reports(self) -> dict[int, Report]:
        """Returns each process's report, in the order of the PIDs that the processes see for themselves."""
        reports = {}
        for path in sorted(self.folder.glob("*.report"), key=lambda path: int(path.stem)):
            reader = ReportReader()
            reader.add(path.read_bytes())
            reports[int(path.stem)] = reader.report
        return reports

    async def request_reports(self, execution: Execution) -> None:
        self.asked = signal_pythons(execution.pids(), REQUEST_SIGNAL)
        await self.wait_for_reports(execution, self.asked)

    async def wait_for_reports(self, execution: Execution, pids: list[int]) -> None:
        """Gives up early on sleeping processes, since Python runs no signal handler while it waits in native code."""
        began = time.monotonic()
        while execution.is_running() and time.monotonic() < began + _ANSWER_TIMEOUT_SECONDS:
            done = {pid for pid, report in self.reports().items() if report.stage == "done"}
            states = {procfs.state(pid) for pid in pids if procfs.own_pid(pid) not in done} - {"ended"}
            if not states or ("running" not in states and time.monotonic() > began + _SLEEPERS_TIMEOUT_SECONDS):
                return
            await execution.until(seconds=0.05)
