"""Words for a script or command that failed."""

from __future__ import annotations

import re
import signal

from fleet_agent.trials.execution import Execution
from fleet_agent.trials.failures import RAISE_TIMEOUT, Cause, Wording, signal_name
from fleet_agent.trials.programs.shells.crashes import Crash
from fleet_proto.schema.agent_pb2 import Recipe
from fleet_proto.schema.evidence_pb2 import TrialFailure


def wording(recipe: Recipe, execution: Execution, crash: Crash | None) -> Wording:
    subject, lines = "the script" if recipe.program.script else "the command", execution.last_lines()
    message, hint = f"{subject} exited with status {execution.exit_report.status}", _hint_from(lines)
    if crash:
        message, hint = _crash_message(crash), f"{hint}; if that command may fail, put `|| true` after it"
    if lines and re.match(r"[\w.]+(Error|Exception)\b", lines[-1]):
        message += f": {lines[-1][:300]}"
    window_hint = "" if recipe.HasField("window") else "; a job that is meant to run on needs a `window`"
    cause = Cause(TrialFailure.KIND_EXITED, message, hint)
    return Wording(subject, when="", timeout_hint=RAISE_TIMEOUT + window_hint, exit_cause=cause, may_be_unstarted=True)


def _crash_message(crash: Crash) -> str:
    subject = f"`{crash.command[:200]}`" if crash.command else "a background job"
    if crash.raised:
        ending = f"raised {crash.raised}"
    elif 128 < crash.status < 128 + signal.NSIG:
        ending = f"was killed by {signal_name(crash.status - 128)}"
    else:
        ending = f"exited with status {crash.status}"
    return f"{subject} {ending}, and its shell went on"


def _hint_from(lines: list[str]) -> str:
    last = " ".join(lines[-2:])
    if "No module named" in last:
        return "add its package to `requirements`, or, if it is your own module, add it to `files`"
    if "No such file" in last:
        return "only the files that the spec names are shipped: add any others to `files`, or set `cwd`"
    return "a trial's stdin is empty" if "EOFError" in last else "`fleet logs` has its output"
