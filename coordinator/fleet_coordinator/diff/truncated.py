"""Salvages a comparison when a trace is truncated before it has enough whole steps."""

from dataclasses import replace
from statistics import fmean, median

from fleet_coordinator.analysis.kernels.matches import Match, MatchSide
from fleet_coordinator.analysis.kernels.timeline import Timeline
from fleet_coordinator.traces.trace import IDLE_CAUSES

_FEWEST_STEPS = 2
# The largest relative difference in kernels per step at which a truncated trace's steps are still trusted.
_ALIKE = 0.02


def lacks_steps(side: Timeline, other: Timeline) -> bool:
    """Whether truncation spoiled a side's steps. Marked steps lose kernels, and inferred ones may be any fragment."""
    if not side.trace.is_truncated:
        return False
    excess = side.launches / (other.launches or 1) - 1
    return side.trace.steps < _FEWEST_STEPS or (-excess if side.trace.step_source == "marks" else abs(excess)) > _ALIKE


def common_calls(first: Timeline, second: Timeline, matches: list[Match]) -> tuple[Timeline, Timeline]:
    """Builds one step a side from the calls that both traces have at known shapes, with equal numbers of calls."""
    shared = [match for match in matches if match.is_at_one_size and match.first.calls and match.second.calls]
    calls = [min(match.first.calls, match.second.calls) for match in shared]
    return _step(first, [m.first for m in shared], calls), _step(second, [m.second for m in shared], calls)


def _step(side: Timeline, parts: list[MatchSide], calls: list[float]) -> Timeline:
    ranks, work = side.trace.ranks, []
    for part, count in zip(parts, calls, strict=True):
        factor = count / part.calls * side.scale / len(ranks)
        for each in part.work:
            seconds, launches, firsts = ([factor * median(of)] for of in (each.seconds, each.launches, each.calls))
            work.append(replace(each, seconds=seconds, launches=launches, calls=firsts))
    busy, launched = sum(each.seconds[0] for each in work), sum(each.launches[0] for each in work)
    # Keep only the idle time of blocking launches. Any other, early in a trace, is mostly the profiler's own.
    blocked = side.figure(lambda rank: rank.idle["blocking"]).value * launched / (side.launches or 1)
    rank = replace(
        ranks[0],
        steps=1,
        wall=[busy + blocked],
        busy=[busy],
        work=work,
        idle={cause: [blocked if cause == "blocking" else 0] for cause in IDLE_CAUSES},
        synchronisations=[0],
        blocked=fmean(rank.blocked for rank in ranks),
    )
    return Timeline(side.name, replace(side.trace, ranks=[rank]))
