"""First calls that tell another story than the later ones.

A call that sorts its input in place, or fills a cache, does its real work only once, and later calls time what is left.
"""

import math
from collections.abc import Callable
from typing import Literal

from fleet_coordinator.analysis.facts.compilers import compiler_of
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import PythonFunction

# What the slow side's first call spends its extra time on. "cached" stands for a gap that only later calls have.
Story = Literal["", "work", "imports", "compilation", "cached"]

# How much further apart than the later calls the first ones must be.
_APART = math.log(1.5)
# Any first call meets cold caches. Beyond that, it takes this many later calls, and this many seconds more.
_LATER_CALLS, _LEAST_SECONDS = 2, 1e-3
# Later calls that are quicker than this only look up what the first call made, and then a smaller gap is the story.
_LOOKUP_SECONDS, _LOOKUP_APART, _LOOKUP_LEAST_SECONDS = 5e-6, math.log(1.1), 2.5e-4


def _stands_out(cell: CellEvidence) -> bool:
    first, later = cell.typical("first_call") or 0, cell.typical("time") or 0
    return first > max(_LATER_CALLS * later, later + _LEAST_SECONDS)


def is_far_longer(cell: CellEvidence) -> bool:
    """Than its later calls."""
    return (cell.typical("first_call") or 0) > 10 * max(cell.typical("time") or 0, _LEAST_SECONDS)


def has_own_gap(baseline: CellEvidence, candidate: CellEvidence, first: Judgement, later: Judgement) -> bool:
    """Whether the first calls' ratio, settled or not, is a large one that the later calls do not account for."""
    if not (first.ratio and later.ratio):
        return False
    gap, sign = abs(math.log(first.ratio)), 1 if first.ratio > 1 else -1
    fast, slow = (baseline, candidate)[::sign]
    extra = (slow.typical("first_call") or 0) - (fast.typical("first_call") or 0)
    if max(side.typical("time") or 1 for side in (fast, slow)) < _LOOKUP_SECONDS:
        return gap > _LOOKUP_APART and extra > _LOOKUP_LEAST_SECONDS
    return min(gap, gap - sign * math.log(later.ratio)) > _APART and extra > _LEAST_SECONDS and _stands_out(slow)


def story_of(baseline: CellEvidence, candidate: CellEvidence, first: Judgement, later: Judgement) -> Story:
    if first.shows_gap and has_own_gap(baseline, candidate, first, later):
        fast, slow = (baseline, candidate) if first.verdict == "slower" else (candidate, baseline)
        if _share(fast, slow, lambda each: compiler_of(each.file, each.name, each.package)) > 0.5:
            return "compilation"
        return "imports" if _share(fast, slow, lambda each: each.file.startswith("importlib/")) > 0.5 else "work"
    if later.shows_gap and later.ratio and first.ratio:
        fast, slow = (baseline, candidate) if later.verdict == "slower" else (candidate, baseline)
        is_alike = abs(math.log(first.ratio)) < _APART < abs(math.log(later.ratio)) / 2
        return "cached" if is_alike and _stands_out(fast) and not _stands_out(slow) else ""
    return ""


def _share(fast: CellEvidence, slow: CellEvidence, wanted: Callable[[PythonFunction], object]) -> float:
    """Of the gap between the first calls: the part that is spent under any such function."""

    def seconds(cell: CellEvidence) -> tuple[float, float]:
        whole, profile = cell.typical("first_call") or 0, cell.first_call_profile
        if profile is None:
            return whole, 0
        places = {place for place, function in enumerate(profile.functions) if wanted(function)}
        under = sum(stack.samples for stack in profile.stacks if places.intersection(stack.functions))
        return whole, whole * under / max(1, sum(stack.samples for stack in profile.stacks))

    (fast_whole, fast_part), (slow_whole, slow_part) = seconds(fast), seconds(slow)
    return (slow_part - fast_part) / (slow_whole - fast_whole)
