"""What the timed and the profiling trials of a script or command have in common."""

from __future__ import annotations

import re
import shlex
import signal
import time
from typing import Sequence

from fleet_agent.trials import workspace
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.execution import Execution, Position
from fleet_agent.trials.failures import RAISE_TIMEOUT, Cause, Wording, signal_name
from fleet_agent.trials.programs.hook import Hook
from fleet_agent.trials.programs.shells.crashes import Crash
from fleet_agent.trials.programs.shells.traps import Shell
from fleet_agent.trials.steps import LiveTrial
from fleet_proto.schema.agent_pb2 import Meeting
from fleet_proto.schema.evidence_pb2 import TrialFailure
from fleet_proto.series import MAIN_PHASE, SETUP, TIME, SeriesName


class ProgramTrial(LiveTrial):
    """A program cannot be told what to do, so its `take_turn` ignores a Turn's lengths and runs all, or the window."""

    def __init__(self, context: TrialContext) -> None:
        super().__init__(context)
        self._has_window = context.trial.recipe.HasField("window")
        # A command that failed inside a shell which then exited with 0.
        self._crash: Crash | None = None

    async def ready(self) -> None:
        if self._has_window:
            await self._execution.until(self._execution.metrics.opened)

    def _launch(
        self,
        context: TrialContext,
        loads_probe: bool,
        profiler: Sequence[str] = (),
        outermost: Sequence[str] = (),
        starts_stopped: bool = False,
    ) -> None:
        """Starts the program, under the `outermost` command, the recipe's `wrap`, and the `profiler`, in that order."""
        recipe, program = context.trial.recipe, context.trial.recipe.program
        if program.script:
            words = [context.python, str(workspace.inside(context.workspace, program.script)), *program.args]
        elif program.line:
            words = ["/bin/sh", "-c", " ".join([program.line, *map(shlex.quote, program.args)])]
        else:
            words = [*program.command, *program.args]
        self._hook = Hook(context, loads_probe)
        self._shell = Shell(words, self._hook.folder, context.folder)
        arguments = [*outermost, *recipe.wrap, *profiler, *self._shell.words]
        self._execution = Execution(context, arguments, self._hook.variables, self._locate, (), starts_stopped)
        self._resources.push_async_callback(self._execution.aclose)
        if context.peers:
            context.peers.on_launch(self._execution)

    async def _terminate(self) -> None:
        """Ends a program that has been measured for long enough."""
        if self._context.peers and self._execution.is_running():
            # A rank that waits in a collective for one that is writing its report can answer only after that one.
            await self._context.peers.until_all_reach(Meeting.STAGE_ASKED)
            await self._hook.wait_for_reports(self._execution, self._hook.asked)
            # A program that is ended takes its peers with it, so they must have their maps and profiles by then.
            await self._context.peers.until_all_reach(Meeting.STAGE_MEASURED)
        self._execution.terminate()

    async def _wait(self) -> None:
        execution = self._execution
        await execution.wait()
        seems_fine = execution.exit_report.status == 0 and not execution.metrics.closed.is_set()
        self._crash = self._shell.crash(execution.last_lines()) if seems_fine else None

    def _locate(self) -> Position:
        metrics, began, now = self._execution.metrics, self._execution.began, time.monotonic()
        if not self._has_window:
            return Position("sample", self._execution.pauses.since(began))
        if metrics.opened.is_set():
            return Position("sample", now - metrics.last_progress)
        # Until a line matches a metric, only the program's silence counts as time stuck, since the format of its
        # output may have changed. After a match, all the time since its start counts.
        return Position("setup", now - (began if metrics.matches else metrics.last_progress))

    def _ended_well(self) -> bool:
        """Once a program's window has closed, its exit status does not matter."""
        execution = self._execution
        if execution.cut_short or execution.exit_report.excess_memory or self._crash:
            return False
        return execution.metrics.closed.is_set() or execution.exit_report.status == 0

    def _wording(self) -> Wording:
        subject = "the script" if self._context.trial.recipe.program.script else "the command"
        lines = self._execution.last_lines()
        message, hint = f"{subject} exited with status {self._execution.exit_report.status}", hint_from(lines)
        if self._crash:
            message, hint = _crash_message(self._crash), f"{hint}; if that command may fail, put `|| true` after it"
        if lines and re.match(r"[\w.]+(Error|Exception)\b", lines[-1]):
            message += f": {lines[-1][:300]}"
        window_hint = "" if self._has_window else "; a job that is meant to run on needs a `window`"
        cause = Cause(TrialFailure.KIND_EXITED, message, hint)
        return Wording(subject, "", RAISE_TIMEOUT + window_hint, cause, may_be_unstarted=True)

    def _times(self) -> dict[SeriesName, float]:
        """Returns the times of the execution that has ended. With a window, TIME is the mean step between matches."""
        exit_report, moments = self._execution.exit_report, self._execution.metrics.moments
        if self._has_window:
            moments = moments if len(moments) > 1 else [exit_report.began, *moments]
            steps = len(moments) - 1
            return {TIME: (moments[-1] - moments[0]) / steps, SETUP: moments[0] - exit_report.began} if steps else {}
        whole, startup = self._execution.own_seconds, self._hook.startup(exit_report, self._execution.pauses.own_time)
        if not startup.seconds:
            return {TIME: whole}
        return {TIME: whole, SETUP: startup.seconds, MAIN_PHASE: startup.main_seconds}


def _crash_message(crash: Crash) -> str:
    subject = f"`{crash.command[:200]}`" if crash.command else "a background job"
    if crash.raised:
        ending = f"raised {crash.raised}"
    elif 128 < crash.status < 128 + signal.NSIG:
        ending = f"was killed by {signal_name(crash.status - 128)}"
    else:
        ending = f"exited with status {crash.status}"
    return f"{subject} {ending}, and its shell went on"


def hint_from(lines: list[str]) -> str:
    last = " ".join(lines[-2:])
    if "No module named" in last:
        return "add its package to `requirements`, or, if it is your own module, add it to `files`"
    if "No such file" in last:
        return "only the files that the spec names are shipped: add any others to `files`, or set `cwd`"
    return "a trial's stdin is empty" if "EOFError" in last else "`fleet logs` has its output"
