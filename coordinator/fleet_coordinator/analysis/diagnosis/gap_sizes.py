"""How many seconds each side's profile stands for, and whether profiles can speak for a gap at all."""

import math
from dataclasses import replace
from statistics import fmean, median

from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import ALMOST_ZERO, samples
from fleet_proto.protocol import MAIN_PHASE

_LONGER, _MUCH_LONGER = 1.05, 1.25
_MOST_ROUNDS = 0.8
_TINY = 1e-9


def gap_of(comparison: Comparison, baseline: Side, candidate: Side) -> Gap | None:
    """Its size is the verdict's own, which the pairing has cleared of drift."""
    judgement, series = comparison.judgement, comparison.metric
    if not comparison.shows_gap or not judgement.ratio:
        return None
    fast, slow = (baseline, candidate) if judgement.verdict == "slower" else (candidate, baseline)
    ratio = max(judgement.ratio, 1 / judgement.ratio)

    def seconds(side: Side, name: str) -> float:
        return replace(comparison, metric=name).own_figure(side.evidence) or 0

    if series == "first_call":
        slow.seconds, fast.seconds = seconds(slow, series), seconds(slow, series) / ratio
        fast.is_first_call = slow.is_first_call = True
        return Gap(fast, slow, is_of_time=False)
    whole, main = ([seconds(side, name) for side in (fast, slow)] for name in ("time", MAIN_PHASE))
    has_startup = all(main) and all(side.evidence.cell.recipe.HasField("program") for side in (fast, slow))
    if series.startswith("metric:"):
        # A profile is of the whole process, and a metric may be of any part. So only the process's own times count.
        before, after = main if has_startup else whole
        is_longer = before > 0 and _takes_longer(slow.evidence, fast.evidence, MAIN_PHASE if has_startup else "time")
        is_of_time = is_longer and _accounts_for(fast.evidence, slow.evidence, series, before, after)
        gap = after - before if is_of_time else after * (1 - 1 / ratio)
    else:
        gap = seconds(slow, series) * (1 - 1 / ratio)
        is_of_time = series == "time" or _won_back(fast.evidence, slow.evidence) < gap / 2
    slow.seconds, fast.seconds = whole[1], whole[1] - gap
    if has_startup:
        _set_startup_apart(fast, slow, whole[1] - main[1], gap if series != "time" else main[1] - main[0])
    return Gap(fast, slow, is_of_time)


def _takes_longer(slow: CellEvidence, fast: CellEvidence, series: str) -> bool:
    """In nearly all rounds."""
    rounds = (
        (samples(slow.trials[number], series), samples(fast.trials[number], series))
        for number in slow.trials.keys() & fast.trials.keys()
    )
    longer = [fmean(ours) > fmean(theirs) for ours, theirs in rounds if ours and theirs]
    return sum(longer) >= _MOST_ROUNDS * len(longer)


def _accounts_for(fast: CellEvidence, slow: CellEvidence, series: str, before: float, after: float) -> bool:
    """Whether the process's extra time, from `before` to `after`, is likely to be that of this metric."""

    def size(name: str) -> float:
        ours, theirs = (max(cell.typical(name) or 0, ALMOST_ZERO) for cell in (fast, slow))
        return math.log(ours / theirs if slow.is_rate(name) else theirs / ours)

    def total(cell: CellEvidence) -> float:
        return median(sum(samples(trial, series)) for trial in cell.trials.values())

    shared = [name for name in slow.series("metric:") if name in fast.series("metric:")]
    rivals = [name for name in shared if slow.is_speed(name)] or shared
    if after < _LONGER * before or series not in rivals or size(series) < max(map(size, rivals)) / 2:
        return False
    adds_up = slow.unit(series) == "s" and 0.5 < (total(slow) - total(fast)) / (after - before) < 2
    moves_alike = math.log(after / before) > size(series) / 2
    return adds_up or moves_alike or (len(rivals) == 1 and after > _MUCH_LONGER * before)


def _won_back(fast: CellEvidence, slow: CellEvidence) -> float:
    """The seconds by which the slow side is faster in other phases, which its profile mixes with the slow phase."""
    faster = (name for name in slow.series("phase:") if name in fast.series(name) and _takes_longer(fast, slow, name))
    return sum((fast.typical(name) or 0) - (slow.typical(name) or 0) for name in faster)


def _set_startup_apart(fast: Side, slow: Side, startup: float, main_gap: float) -> None:
    """Leaves each side's `seconds` to be those of the part that holds most of the gap."""
    gap, main = slow.seconds - fast.seconds, slow.seconds - startup
    main_gap = max(min(main_gap, main), gap - startup)
    is_startup = main_gap < gap / 2
    for side, parts in ((slow, (main, startup)), (fast, (main - main_gap, startup - gap + main_gap))):
        side.seconds, side.other_seconds = (max(_TINY, part) for part in (parts[::-1] if is_startup else parts))
        side.is_startup = is_startup
