"""Sizes a comparison's gap in seconds, and decides whether the profiles can explain that gap."""

import math
from dataclasses import replace
from statistics import fmean, median

from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import ALMOST_ZERO, samples
from fleet_proto.series import FIRST_CALL, MAIN_PHASE, SETUP, TIME, SeriesName

# A metric can be diagnosed only if the slow side's process takes this many times longer. See `_time_follows_metric`.
_LONGER, _MUCH_LONGER = 1.05, 1.25
# A side takes longer if it does so in this fraction of the rounds.
_MOST_ROUNDS = 0.8
# `Side.other_seconds` of zero would mean that a program is not split, so each part gets at least this.
_LEAST_SECONDS = 1e-9


def gap_of(comparison: Comparison, baseline: Side, candidate: Side) -> Gap | None:
    """Returns the comparison's gap, if it has a ratio. Unlike two medians, that paired ratio is free of drift."""
    judgement, series = comparison.judgement, comparison.series
    if not comparison.shows_gap or not judgement.ratio:
        return None
    fast, slow = (baseline, candidate) if judgement.verdict == "slower" else (candidate, baseline)
    ratio = max(judgement.ratio, 1 / judgement.ratio)

    def seconds(side: Side, name: SeriesName) -> float:
        return replace(comparison, series=name).own_figure(side.evidence) or 0

    if series.is_memory or series == FIRST_CALL or (series == SETUP and not slow.evidence.kind.has_startup):
        slow = replace(slow, seconds=seconds(slow, series), series=series)
        return Gap(replace(fast, seconds=slow.seconds / ratio, series=series), slow, is_of_time=False)
    whole, main = ([seconds(side, name) for side in (fast, slow)] for name in (TIME, MAIN_PHASE))
    has_startup = all(main) and all(side.evidence.kind.has_startup for side in (fast, slow))
    if series.is_metric:
        # A profile covers the whole process, while a metric may measure any part of it. So the process's time is used.
        before, after = main if has_startup else whole
        is_longer = before > 0 and _takes_longer(slow.evidence, fast.evidence, MAIN_PHASE if has_startup else TIME)
        is_of_time = is_longer and _time_follows_metric(fast.evidence, slow.evidence, series, before, after)
        gap = after - before if is_of_time else after * (1 - 1 / ratio)
    else:
        gap = seconds(slow, series) * (1 - 1 / ratio)
        is_of_time = has_startup if series == SETUP else series == TIME or _other_phases(fast, slow, series) < gap / 2
        if series.is_phase and all(_tells_phases_apart(side) for side in (fast, slow)):
            own = seconds(slow, series)
            fast, slow = (replace(s, phase=series.label, phase_seconds=x) for s, x in ((fast, own - gap), (slow, own)))
    fast, slow = replace(fast, seconds=whole[1] - gap), replace(slow, seconds=whole[1])
    if has_startup:
        main_gap = main[1] - main[0] if series == TIME else 0 if series == SETUP else gap
        fast, slow = _split_off_startup(fast, slow, whole[1] - main[1], main_gap)
    return Gap(fast, slow, is_of_time)


def _takes_longer(slow: CellEvidence, fast: CellEvidence, series: SeriesName) -> bool:
    """Whether `slow` takes longer than `fast` in nearly all rounds."""
    rounds = (
        (samples(slow.trials[number], series), samples(fast.trials[number], series))
        for number in slow.trials.keys() & fast.trials.keys()
    )
    longer = [fmean(ours) > fmean(theirs) for ours, theirs in rounds if ours and theirs]
    return sum(longer) >= _MOST_ROUNDS * len(longer)


def _time_follows_metric(
    fast: CellEvidence, slow: CellEvidence, series: SeriesName, before: float, after: float
) -> bool:
    """Whether the process's extra time, from `before` to `after` seconds, is likely to be what the metric measures."""

    def log_ratio(name: SeriesName) -> float:
        ours, theirs = (max(cell.typical(name) or 0, ALMOST_ZERO) for cell in (fast, slow))
        return math.log(ours / theirs if slow.is_rate(name) else theirs / ours)

    def total(cell: CellEvidence) -> float:
        return median(sum(samples(trial, series)) for trial in cell.trials.values())

    # A load's metrics are all of the same requests, so they do not compete for the time.
    shared = [series] if slow.kind.has_load else [name for name in slow.metrics if name in fast.metrics]
    candidates = [name for name in shared if slow.is_speed(name)] or shared
    # Of several metrics, only those that changed at least half as much as any other can claim the extra time.
    if after < _LONGER * before or series not in candidates or log_ratio(series) < max(map(log_ratio, candidates)) / 2:
        return False
    adds_up = slow.unit(series) == "s" and 0.5 < (total(slow) - total(fast)) / (after - before) < 2
    moves_alike = math.log(after / before) > log_ratio(series) / 2
    return adds_up or moves_alike or (len(candidates) == 1 and after > _MUCH_LONGER * before)


def _tells_phases_apart(side: Side) -> bool:
    return any(stack.phase for stack in side.profile.stacks)


def _other_phases(fast: Side, slow: Side, own: SeriesName) -> float:
    """Returns the seconds by which the other phases differ, either way. Native samples mix those with this phase."""
    first, second = fast.evidence, slow.evidence
    others = (name for name in second.phases if name in first.phases and name != own)
    differing = (name for name in others if _takes_longer(first, second, name) or _takes_longer(second, first, name))
    return sum(abs((first.typical(name) or 0) - (second.typical(name) or 0)) for name in differing)


def _split_off_startup(fast: Side, slow: Side, startup: float, main_gap: float) -> tuple[Side, Side]:
    """Returns the sides narrowed to the start-up or to the rest of the program, whichever holds most of the gap."""
    gap, main = slow.seconds - fast.seconds, slow.seconds - startup
    main_gap = max(min(main_gap, main), gap - startup)
    is_startup = main_gap < gap / 2

    def split(side: Side, *parts: float) -> Side:
        seconds, other = (max(_LEAST_SECONDS, part) for part in (parts[::-1] if is_startup else parts))
        return replace(side, seconds=seconds, other_seconds=other, is_startup=is_startup)

    return split(fast, main - main_gap, startup - gap + main_gap), split(slow, main, startup)
