"""One execution of a script or command, and the times that it gives."""

from __future__ import annotations

import shlex
import time
from typing import Awaitable, Callable, Sequence

from fleet_agent.trials import workspace
from fleet_agent.trials.executions import Execution, Site
from fleet_agent.trials.programs.hook import Hook
from fleet_agent.trials.programs.shells.traps import Shell
from fleet_proto.protocol import MAIN_PHASE


class Program:
    def __init__(self, site: Site, mode: str, is_sampled: bool = False) -> None:
        self._site = site
        self.window = site.trial.recipe.window if site.trial.recipe.HasField("window") else None
        self.hook = Hook(site, mode, is_sampled)
        self.execution = Execution(site, self._locate)
        if self.window:
            # Or the figures would come only when a buffer is full.
            self.hook.variables.setdefault("PYTHONUNBUFFERED", "1")

    async def run(
        self, beside: Callable[[], Awaitable[None]] | None = None, held: bool = False, under: Sequence[str] = ()
    ) -> None:
        """If it is `held`, it begins only when it is sent SIGCONT. `under` is a profiler's command."""
        program = self._site.trial.recipe.program
        if program.script:
            script = workspace.inside(self._site.workspace, program.script)
            words = [str(self._site.places.venv / "bin" / "python"), str(script), *program.args]
        elif program.line:
            words = ["/bin/sh", "-c", " ".join([program.line, *map(shlex.quote, program.args)])]
        else:
            words = [*program.command, *program.args]
        hold = ["/bin/sh", "-c", 'kill -STOP $$; exec "$@"', "sh"] if held else []
        execution, shell = self.execution, Shell(words, self.hook.folder, self._site.folder)
        await execution.run([*under, *shell.words], self.hook.variables, beside=beside, in_front=hold)
        if execution.account.status == 0 and not execution.metrics.closed.is_set():
            execution.crash = shell.crash(execution.output.last_lines())

    def _locate(self) -> tuple[str, float]:
        """A job that prints, though nothing that matches, may only have changed its format, and gets no bound."""
        metrics, now = self.execution.metrics, time.monotonic()
        if not self.window:
            return "sample", now - self.execution.began
        if metrics.opened.is_set():
            return "sample", now - metrics.last_news
        return "setup", now - (self.execution.began if metrics.matches else metrics.last_news)

    @property
    def has_ended_well(self) -> bool:
        """How a job takes being ended after its window does not matter."""
        execution = self.execution
        if execution.cut_short or execution.account.excess_memory or execution.crash:
            return False
        return execution.metrics.closed.is_set() or execution.account.status == 0

    def times(self) -> dict[str, float]:
        """By series. With a window, a call is the step from one match to the next."""
        account, moments = self.execution.account, self.execution.metrics.moments
        if self.window:
            moments = moments if len(moments) > 1 else [account.began, *moments]
            steps = len(moments) - 1
            return {"time": (moments[-1] - moments[0]) / steps, "setup": moments[0] - account.began} if steps else {}
        whole, startup = account.ended - account.began, self.hook.startup(account)
        if not startup.seconds:
            return {"time": whole}
        return {"time": whole, "setup": startup.seconds, MAIN_PHASE: whole - startup.seconds - startup.exit_seconds}
