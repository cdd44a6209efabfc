"""Puts the way in which a trial ended into words."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass
from typing import Any

from fleet_agent.processes.warden import COULD_NOT_START
from fleet_agent.trials.output.capture import FLOOD_BYTES
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Trial
from fleet_proto.schema.evidence_pb2 import TrialFailure

_WHEN = {
    "": "before set-up",
    "setup": "during set-up",
    "first_call": "in its first call",
    "finish": "while the iterator or awaitable from its first call was run to its end",
    "warm_up": "while warming up",
    "sample": "while it was timed",
    "trace": "while its ops were traced",
    "kernels": "while its kernels were traced",
    "loop": "while it was sampled",
    "count": "while its calls were counted",
    "report": "after timing",
}


@dataclass(frozen=True)
class Crash:
    """Of a command whose failure a shell passed over."""

    # Empty for a background job.
    command: str
    # As a shell gives it: over 128 for a signal.
    status: int
    # What Python raised, if that is known.
    raised: str = ""


@dataclass(frozen=True)
class Ending:
    # Negative for a signal.
    status: int
    # The probe's account of an exception.
    raised: Any
    excess_memory: int
    memory_limit: int
    last_lines: list[str]
    crash: Crash | None = None


def describe(failure: TrialFailure, ending: Ending, trial: Trial, shortfall: FleetError | None) -> FleetError:
    """Sets the failure's kind, unless fleet itself ended the trial and so knows it."""
    recipe, status, lines = trial.recipe, ending.status, ending.last_lines
    is_program = recipe.HasField("program")
    subject = "the workload" if not is_program else "the script" if recipe.program.script else "the command"
    when = "" if is_program else _WHEN.get(failure.stage, "")
    if failure.kind == TrialFailure.KIND_NO_FIGURES and shortfall:
        return shortfall
    if ending.excess_memory:
        failure.kind = TrialFailure.KIND_OUT_OF_MEMORY
        limit = f"{ending.memory_limit / 1e6:,.0f} MB" + ("" if trial.memory_bytes else ", 90% of what was available")
        message = f"{subject} took {ending.excess_memory / 1e6:,.0f} MB of memory {when}".strip()
        message, hint = f"{message}; its limit is {limit}", "make it smaller, or raise `memory` under [measure]"
    elif failure.kind == TrialFailure.KIND_TIMED_OUT:
        message = f"{subject} timed out after {trial.timeout_seconds:g} s, {when}"
        hint = "if it only needs longer, raise `timeout` under [measure]"
        if failure.stage == "finish":
            hint = f"if that has no end, do not return it; {hint}"
        elif recipe.HasField("window") and shortfall:
            message, lines = f"{message}and {shortfall.message}", list(shortfall.last_lines)
        elif is_program and not recipe.HasField("window"):
            hint += "; a job that is meant to run on needs a `window`"
    elif failure.kind == TrialFailure.KIND_FLOODED:
        message = f"{subject} flooded its output with more than {FLOOD_BYTES >> 20} MiB, {when}"
        hint = "print less: the time would be that of printing"
    elif ending.raised:
        failure.kind = TrialFailure.KIND_RAISED
        message, hint = ending.raised["message"].replace("{when}", when, 1), ending.raised["hint"]
    elif ending.crash:
        failure.kind = TrialFailure.KIND_EXITED
        message = _crash_message(ending.crash) + _last_error(lines)
        hint = f"{_hint_from(lines)}; if that command may fail, put `|| true` after it"
    elif status < 0:
        from_outside = -status in (signal.SIGKILL, signal.SIGTERM)
        failure.kind = TrialFailure.KIND_KILLED if from_outside else TrialFailure.KIND_SIGNALLED
        message = f"{subject} was killed by {_signal_name(-status)} {when}"
        hint = "the system may have run out of memory: see `dmesg` there" if -status == signal.SIGKILL else ""
    elif status == COULD_NOT_START and lines and (is_program or (recipe.wrap and not failure.stage)):
        failure.kind = TrialFailure.KIND_NOT_STARTED
        message, lines = f"a command could not be started: {lines[-1].replace('cannot start ', '', 1)}", lines[:-1]
        hint = "it must be on the host's PATH, come from a package in `requirements`, or be among `files`"
    elif is_program:
        failure.kind = TrialFailure.KIND_EXITED
        message, hint = f"{subject} exited with status {status}{_last_error(lines)}", _hint_from(lines)
    else:
        failure.kind = TrialFailure.KIND_EXITED
        message = f"the workload exited with status {status} {when}, and gave no timings"
        hint = "a workload must return from each call, and not end its process"
    return FleetError(message.rstrip(", "), hint, lines)


def _crash_message(crash: Crash) -> str:
    subject = f"`{crash.command[:200]}`" if crash.command else "a background job"
    if crash.raised:
        ending = f"raised {crash.raised}"
    elif 128 < crash.status < 128 + signal.NSIG:
        ending = f"was killed by {_signal_name(crash.status - 128)}"
    else:
        ending = f"exited with status {crash.status}"
    return f"{subject} {ending}, and its shell went on"


def _last_error(lines: list[str]) -> str:
    return "".join(f": {line[:300]}" for line in lines[-1:] if re.match(r"[\w.]+(Error|Exception)\b", line))


def _hint_from(lines: list[str]) -> str:
    last = " ".join(lines[-2:])
    if "No module named" in last:
        return "add its package to `requirements`, or, if it is your own module, add it to `files`"
    if "No such file" in last:
        return "only the files that the spec names are shipped: add any others to `files`, or set `cwd`"
    return "a trial's stdin is empty" if "EOFError" in last else "`fleet logs` has its output"


def _signal_name(number: int) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
    return f"{name} (segmentation fault)" if number == signal.SIGSEGV else name
