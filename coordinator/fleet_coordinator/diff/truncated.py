"""What can still be compared when a trace broke off before it had whole steps."""

from dataclasses import replace
from statistics import fmean, median

from fleet_coordinator.analysis.kernels.matches import Match, Part
from fleet_coordinator.analysis.kernels.timeline import Timeline
from fleet_coordinator.traces.trace import IDLE_CAUSES

_FEWEST_STEPS = 2
_ALIKE = 0.02


def lacks_steps(side: Timeline, other: Timeline) -> bool:
    """A cut takes kernels out of marked steps. Without marks, a mere part of a step may also seem to repeat."""
    if not side.trace.is_truncated:
        return False
    excess = side.launches / (other.launches or 1) - 1
    return side.trace.steps < _FEWEST_STEPS or (-excess if side.trace.step_source == "marks" else abs(excess)) > _ALIKE


def remnants(first: Timeline, second: Timeline, matches: list[Match]) -> tuple[Timeline, Timeline]:
    """One step a side, with as many calls of each op that both have. Only at known shapes is one call like another."""
    shared = [match for match in matches if match.is_at_one_size and match.first.calls and match.second.calls]
    calls = [min(match.first.calls, match.second.calls) for match in shared]
    return _step(first, [m.first for m in shared], calls), _step(second, [m.second for m in shared], calls)


def _step(side: Timeline, parts: list[Part], calls: list[float]) -> Timeline:
    ranks, work = side.trace.ranks, []
    for part, count in zip(parts, calls, strict=True):
        factor = count / part.calls * side.scale / len(ranks)
        for each in part.work:
            seconds, launches, firsts = ([factor * median(of)] for of in (each.seconds, each.launches, each.calls))
            work.append(replace(each, seconds=seconds, launches=launches, calls=firsts))
    busy, launched = sum(each.seconds[0] for each in work), sum(each.launches[0] for each in work)
    # Any other idleness at a trace's start is mostly the profiler's own.
    blocked = side.figure(lambda rank: rank.idle["blocking"]).value * launched / (side.launches or 1)
    rank = replace(
        ranks[0],
        steps=1,
        wall=[busy + blocked],
        busy=[busy],
        work=work,
        idle={cause: [blocked * (cause == "blocking")] for cause in IDLE_CAUSES},
        synchronisations=[0],
        blocked=fmean(rank.blocked for rank in ranks),
    )
    return Timeline(side.name, replace(side.trace, ranks=[rank]))
