"""Puts the way in which a trial ended into words."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from typing import Any

from fleet_agent.output import FLOOD_BYTES
from fleet_proto.agent_pb2 import Trial
from fleet_proto.evidence_pb2 import TrialFailure

_WHEN = {
    "": "before set-up",
    "setup": "during set-up",
    "first_call": "in its first call",
    "warm_up": "while warming up",
    "sample": "while it was timed",
    "trace": "while its ops were traced",
    "loop": "while it was sampled",
    "count": "while its calls were counted",
    "report": "after timing",
}


@dataclass(frozen=True)
class Ending:
    # Negative for a signal.
    status: int
    # The probe's account of an exception.
    raised: Any
    excess_memory: int
    memory_limit: int


def describe(failure: TrialFailure, ending: Ending, trial: Trial) -> tuple[str, str]:
    """A message and a hint. Sets the failure's kind, unless fleet itself ended the trial and so knows it."""
    when, status = _WHEN.get(failure.stage, ""), ending.status
    if ending.excess_memory:
        failure.kind = TrialFailure.KIND_OUT_OF_MEMORY
        limit = f"{ending.memory_limit / 1e6:,.0f} MB" + ("" if trial.memory_bytes else ", 90% of what was available")
        message = f"the workload took {ending.excess_memory / 1e6:,.0f} MB of memory {when}".strip()
        message, hint = f"{message}; its limit is {limit}", "make it smaller, or raise `memory` under [measure]"
    elif failure.kind == TrialFailure.KIND_TIMED_OUT:
        message = f"the workload timed out after {trial.timeout_seconds:g} s, {when}"
        hint = "if it only needs longer, raise `timeout` under [measure]"
    elif failure.kind == TrialFailure.KIND_FLOODED:
        message = f"the workload flooded its output with more than {FLOOD_BYTES >> 20} MiB, {when}"
        hint = "print less: the time would be that of printing"
    elif ending.raised:
        failure.kind = TrialFailure.KIND_RAISED
        message, hint = ending.raised["message"].replace("{when}", when, 1), ending.raised["hint"]
    elif status < 0:
        from_outside = -status in (signal.SIGKILL, signal.SIGTERM)
        failure.kind = TrialFailure.KIND_KILLED if from_outside else TrialFailure.KIND_SIGNALLED
        message = f"the workload was killed by {_signal_name(-status)} {when}"
        hint = "the system may have run out of memory: see `dmesg` there" if -status == signal.SIGKILL else ""
    else:
        failure.kind = TrialFailure.KIND_EXITED
        message = f"the workload exited with status {status} {when}, and gave no timings"
        hint = "a workload must return from each call, and not end its process"
    return message, hint


def _signal_name(number: int) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
    return f"{name} (segmentation fault)" if number == signal.SIGSEGV else name
