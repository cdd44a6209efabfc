"""Makes one outcome of the members' endings of a trial: whose failure is the group's, or whose figures are."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fleet_proto.schema.agent_pb2 import Meeting
from fleet_proto.schema.evidence_pb2 import TrialFailure

# What a program says when it fails only because a peer has gone.
_LOST_PEER = re.compile(
    r"(?i)connection ?(reset|closed|refused|aborted)|closed by (remote )?peer|broken ?pipe|DistNetworkError"
)
_MOST_OTHERS = 3


class Ending(NamedTuple):
    rank: int
    title: str
    meeting: Meeting


def agreed_ending(endings: Sequence[Ending]) -> Meeting:
    """`endings` are in the order of their arrival."""
    agreed = Meeting(stage=Meeting.STAGE_END)
    by_rank = sorted(endings, key=lambda ending: ending.rank)
    if failed := sorted((each for each in endings if each.meeting.HasField("failure")), key=_innocence):
        first, *others = failed
        agreed.failure.CopyFrom(first.meeting.failure)
        problem = agreed.failure.problem
        problem.message = f"{first.title}: {problem.message}"
        problem.last_lines.extend(f"also {o.title}: {o.meeting.failure.problem.message}" for o in others[:_MOST_OTHERS])
    elif speaker := next((each for each in by_rank if not each.meeting.HasField("shortfall")), None):
        agreed.series.extend(speaker.meeting.series)
    else:
        nearest = max(by_rank, key=lambda each: (each.meeting.matches, bool(each.meeting.shortfall.last_lines)))
        agreed.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NO_FIGURES, problem=nearest.meeting.shortfall))
        agreed.failure.problem.message = f"{nearest.title}: {nearest.meeting.shortfall.message}"
    return agreed


def _innocence(ending: Ending) -> tuple[bool, bool, int]:
    """Sorts the likeliest cause first. Members time out together, and the one that printed most knows where."""
    failure = ending.meeting.failure
    is_timeout = failure.kind == TrialFailure.KIND_TIMED_OUT
    is_victim = failure.kind == TrialFailure.KIND_EXITED and any(map(_LOST_PEER.search, failure.problem.last_lines))
    return is_victim, failure.kind == TrialFailure.KIND_EXITED, -ending.meeting.matches if is_timeout else 0
