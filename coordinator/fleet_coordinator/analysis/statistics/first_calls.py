"""Finds pairs whose first calls disagree with their later calls, and says why.

A call that sorts its input in place, or fills a cache, does its real work only once. Later calls time what is left.
"""

import math
from collections.abc import Callable
from typing import Literal

from fleet_coordinator.analysis.facts.compilers import compiler_of
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import PythonFunction
from fleet_proto.series import FIRST_CALL, TIME

# "work", "imports" and "compilation" say what the slower first call spends its extra time on.
# "cached" means that only the later calls have a gap. The empty string means that there is no discrepancy.
Discrepancy = Literal["", "work", "imports", "compilation", "cached"]

# The first calls have a gap of their own if their ratio exceeds the later calls' ratio by this factor.
_LOG_OWN_GAP = math.log(1.5)
# Every first call meets cold caches, so it counts as slow only at this multiple of a later call and this much longer.
_SLOW_MULTIPLE, _LEAST_SECONDS = 2, 1e-3
# Later calls that are quicker than this only look up what the first call made.
_LOOKUP_SECONDS = 5e-6
# After such lookups, a smaller gap between the first calls counts: this ratio, and this many seconds.
_LOOKUP_LOG_GAP, _LOOKUP_LEAST_SECONDS = math.log(1.1), 2.5e-4


def _has_slow_first_call(cell: CellEvidence) -> bool:
    first, later = cell.typical(FIRST_CALL) or 0, cell.typical(TIME) or 0
    return first > max(_SLOW_MULTIPLE * later, later + _LEAST_SECONDS)


def has_very_slow_first_call(cell: CellEvidence) -> bool:
    return (cell.typical(FIRST_CALL) or 0) > 10 * max(cell.typical(TIME) or 0, _LEAST_SECONDS)


def has_own_gap(baseline: CellEvidence, candidate: CellEvidence, first: Judgement, later: Judgement) -> bool:
    """Whether the first calls have a large ratio, settled or not, that the later calls do not account for."""
    if not (first.ratio and later.ratio):
        return False
    fast, slow, sign = (baseline, candidate, 1) if first.ratio > 1 else (candidate, baseline, -1)
    gap = abs(math.log(first.ratio))
    extra = (slow.typical(FIRST_CALL) or 0) - (fast.typical(FIRST_CALL) or 0)
    if max(side.typical(TIME) or 1 for side in (fast, slow)) < _LOOKUP_SECONDS:
        return gap > _LOOKUP_LOG_GAP and extra > _LOOKUP_LEAST_SECONDS
    own_gap = min(gap, gap - sign * math.log(later.ratio))
    return own_gap > _LOG_OWN_GAP and extra > _LEAST_SECONDS and _has_slow_first_call(slow)


def discrepancy(baseline: CellEvidence, candidate: CellEvidence, first: Judgement, later: Judgement) -> Discrepancy:
    if first.shows_gap and has_own_gap(baseline, candidate, first, later):
        fast, slow = (baseline, candidate) if first.verdict == "slower" else (candidate, baseline)
        if _share(fast, slow, lambda each: compiler_of(each.file, each.name, each.package)) > 0.5:
            return "compilation"
        return "imports" if _share(fast, slow, lambda each: each.file.startswith("importlib/")) > 0.5 else "work"
    if later.shows_gap and later.ratio and first.ratio:
        fast, slow = (baseline, candidate) if later.verdict == "slower" else (candidate, baseline)
        only_later_differ = abs(math.log(first.ratio)) < _LOG_OWN_GAP < abs(math.log(later.ratio)) / 2
        if only_later_differ and _has_slow_first_call(fast) and not _has_slow_first_call(slow):
            return "cached"
    return ""


def _share(fast: CellEvidence, slow: CellEvidence, wanted: Callable[[PythonFunction], object]) -> float:
    """Returns the share of the first calls' gap that is spent in the wanted functions and in what they call."""

    def seconds(cell: CellEvidence) -> tuple[float, float]:
        whole, profile = cell.typical(FIRST_CALL) or 0, cell.first_call_profile
        if profile is None:
            return whole, 0
        indexes = {index for index, function in enumerate(profile.functions) if wanted(function)}
        under = sum(stack.samples for stack in profile.stacks if indexes.intersection(stack.functions))
        return whole, whole * under / max(1, sum(stack.samples for stack in profile.stacks))

    (fast_whole, fast_part), (slow_whole, slow_part) = seconds(fast), seconds(slow)
    return (slow_part - fast_part) / (slow_whole - fast_whole)
