"""Describes why a trial failed. Each kind of trial supplies the words that are its own."""

from __future__ import annotations

import signal
from typing import NamedTuple

from fleet_agent.processes.warden import COULD_NOT_START
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.execution import Execution
from fleet_agent.trials.output.capture import FLOOD_BYTES
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import TrialFailure

RAISE_TIMEOUT = "if it only needs longer, raise `timeout` under [measure]"


class Cause(NamedTuple):
    kind: TrialFailure.Kind.ValueType
    message: str
    hint: str


class Wording(NamedTuple):
    # For example "the workload" and "during set-up". `when` may be empty.
    subject: str
    when: str
    timeout_hint: str
    # The cause to give if the tree exited by itself, and not because of fleet or a signal.
    exit_cause: Cause
    # Whether exit status 127 may mean that a command was not found.
    may_be_unstarted: bool


def describe(context: TrialContext, execution: Execution, wording: Wording, excess_memory: int) -> TrialFailure:
    """`excess_memory` is the tree's bytes if they passed the limit, and otherwise 0."""
    failure = execution.cut_short or TrialFailure()
    failure.stage = execution.last_stage
    trial, status, lines = context.trial, execution.exit_report.status, execution.last_lines()
    subject, when, shortfall = wording.subject, wording.when, execution.metrics.shortfall()
    if failure.kind == TrialFailure.KIND_NO_FIGURES and shortfall:
        message, hint, lines = shortfall.message, shortfall.hint, list(shortfall.last_lines)
    elif excess_memory:
        failure.kind = TrialFailure.KIND_OUT_OF_MEMORY
        limit = f"{context.memory_limit / 1e6:,.0f} MB" + ("" if trial.memory_bytes else ", 90% of what was available")
        message = f"{subject} took {excess_memory / 1e6:,.0f} MB of memory {when}".strip()
        message, hint = f"{message}; its limit is {limit}", "make it smaller, or raise `memory` under [measure]"
    elif failure.kind == TrialFailure.KIND_TIMED_OUT:
        message, hint = f"{subject} timed out after {trial.timeout_seconds:g} s, {when}", wording.timeout_hint
        if trial.recipe.HasField("window") and shortfall:
            message, lines = f"{message}and {shortfall.message}", list(shortfall.last_lines)
    elif failure.kind == TrialFailure.KIND_FLOODED:
        message = f"{subject} flooded its output with more than {FLOOD_BYTES >> 20} MiB, {when}"
        hint = "print less: the time would be that of printing"
    elif status < 0:
        from_outside = -status in (signal.SIGKILL, signal.SIGTERM)
        failure.kind = TrialFailure.KIND_KILLED if from_outside else TrialFailure.KIND_SIGNALLED
        message = f"{subject} was killed by {signal_name(-status)} {when}"
        hint = "the system may have run out of memory: see `dmesg` there" if -status == signal.SIGKILL else ""
    elif status == COULD_NOT_START and lines and wording.may_be_unstarted:
        failure.kind = TrialFailure.KIND_NOT_STARTED
        message, lines = f"a command could not be started: {lines[-1].replace('cannot start ', '', 1)}", lines[:-1]
        hint = "it must be on the host's PATH, come from a package in `requirements`, or be among `files`"
    else:
        failure.kind, message, hint = wording.exit_cause
    failure.problem.CopyFrom(context.secrets.mask_error(FleetError(message.rstrip(", "), hint, lines)).problem)
    return failure


def signal_name(number: int) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
    return f"{name} (segmentation fault)" if number == signal.SIGSEGV else name
