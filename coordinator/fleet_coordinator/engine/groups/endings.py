"""Makes one outcome of the members' endings of a trial: whose failure is the group's, or whose figures are."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fleet_proto.schema.agent_pb2 import Meeting
from fleet_proto.schema.evidence_pb2 import Series, TrialFailure
from fleet_proto.series import TIME, SeriesName

# What a program says when it fails only because a peer has gone.
_LOST_PEER = re.compile(
    r"(?i)connection ?(reset|closed|refused|aborted)|closed by (remote )?peer|broken ?pipe|DistNetworkError"
)
_MOST_OTHERS = 3


class Ending(NamedTuple):
    rank: int
    title: str
    meeting: Meeting


def agreed_ending(endings: Sequence[Ending], has_window: bool) -> Meeting:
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
        agreed.series.extend(_figures([each.meeting for each in by_rank], speaker.meeting, has_window))
    else:
        nearest = max(by_rank, key=lambda each: (each.meeting.matches, bool(each.meeting.shortfall.last_lines)))
        agreed.failure.CopyFrom(TrialFailure(kind=TrialFailure.KIND_NO_FIGURES, problem=nearest.meeting.shortfall))
        agreed.failure.problem.message = f"{nearest.title}: {nearest.meeting.shortfall.message}"
    return agreed


def _figures(endings: Sequence[Meeting], speaker: Meeting, has_window: bool) -> list[Series]:
    """A whole job lasts as long as its longest member, and needs the memory of its largest."""

    def named(ending: Meeting, is_wanted: Callable[[SeriesName], bool]) -> list[Series]:
        return [series for series in ending.series if is_wanted(SeriesName.parse(series.name))]

    def seconds(ending: Meeting) -> float:
        return sum(sum(series.samples) for series in named(ending, lambda name: name == TIME))

    timed = speaker if has_window else max(endings, key=seconds)
    memories = (series for ending in endings for series in named(ending, lambda name: name.is_memory))
    largest = {series.name: series for series in sorted(memories, key=lambda series: sum(series.samples))}
    times = named(timed, lambda name: not (name.is_metric or name.is_memory))
    return [*times, *largest.values(), *named(speaker, lambda name: name.is_metric)]


def _innocence(ending: Ending) -> tuple[bool, bool, int]:
    """Sorts the likeliest cause first. Members time out together, and the one that printed most knows where."""
    failure = ending.meeting.failure
    is_timeout = failure.kind == TrialFailure.KIND_TIMED_OUT
    is_victim = failure.kind == TrialFailure.KIND_EXITED and any(map(_LOST_PEER.search, failure.problem.last_lines))
    return is_victim, failure.kind == TrialFailure.KIND_EXITED, -ending.meeting.matches if is_timeout else 0
