"""Detects stalls: rare slow calls, such as a checkpoint in every 50th step, which an ordinary trial would miss.

Each workload gets one long trial. If that shows stalls, the cells go on in long trials and are judged by their means.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from fleet_coordinator.analysis.statistics import verdicts
from fleet_coordinator.analysis.statistics.intervals import Confidence
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import LONG_CALLS, LONG_SECONDS, Summary, calls_in, costs
from fleet_coordinator.evidence.turns import calm_samples, is_disturbed
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.series import TIME, SeriesName

_LONGEST_SECONDS = 10.0
# An ordinary trial takes about this many samples.
_ORDINARY_SAMPLES = 20
# A call that takes this many times the median is a stall rather than noise.
_SPIKE = 3
# Stalls that multiply a cell's total time by this factor matter even if only some of its trials meet them.
_LOG_HEAVY = math.log(1.5)
# Where the medians already differ, stalls matter only if they amount to this share of that gap.
_PART_OF_GAP = 0.25
# Lighter stalls must hit the same side in this share of the long rounds.
_RECURRING_SHARE = 0.8


class _Excess(NamedTuple):
    """How much slower a long trial was than an ordinary one would have seemed, as two logarithms of ratios."""

    # The trial's mean over the median of its first samples. This also catches calls that grow slower.
    overall: float = 0
    # The trial's total over its total without spikes. A machine whose speed drifts does not change this.
    spikes: float = 0


def _excess(trial: TrialResult, series: SeriesName) -> _Excess:
    values = calm_samples(trial, series) or costs(trial, series)
    if not values or min(values) <= 0:
        return _Excess()
    middle = median(values)
    calm = sum(middle if value > _SPIKE * middle else value for value in values)
    return _Excess(math.log(fmean(values) / median(values[:_ORDINARY_SAMPLES])), math.log(sum(values) / calm))


def _first_samples(trial: TrialResult, series: SeriesName) -> Summary | None:
    return Summary.of(found) if (found := costs(trial, series)[:_ORDINARY_SAMPLES]) else None


def _has_several(trial: TrialResult, series: SeriesName) -> bool:
    return len(costs(trial, series)) > 1


def _shows_stalls(ours: Sequence[_Excess], theirs: Sequence[_Excess], least: float, is_noisy: bool = False) -> bool:
    """Tells stalls, which recur on the same side, from bursts of other work, which hit either side now and then."""
    for before, after in zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        heaviest = max(math.log(fmean(map(math.exp, side))) for side in (before, after))
        if heaviest > max(_LOG_HEAVY, least) and not is_noisy:
            return True
        differences = [b - a for a, b in zip(before, after, strict=True)]
        if max(sum(sign * each > least for each in differences) for sign in (1, -1)) >= _RECURRING_SHARE * len(before):
            return True
    return False


def are_disturbed(*cells: CellEvidence) -> bool:
    """Whether other work may have put heavy spikes into most of the long trials."""
    found = [cell.read(number, is_disturbed) for cell in cells for number in cell.long_trials]
    return bool(found) and 2 * sum(found) >= len(found)


def stalls_alone(cell: CellEvidence, series: SeriesName, margin: float) -> bool:
    """Whether a cell shows stalls when it is looked at without a partner."""
    excesses = [cell.read(number, _excess, series) for number in cell.long_trials]
    return _shows_stalls([_Excess()] * len(excesses), excesses, math.log1p(margin))


def rounds_with_stalls(baseline: CellEvidence, candidate: CellEvidence, series: SeriesName, margin: float) -> list[int]:
    """Returns the long rounds if they show stalls that the medians would hide, and otherwise an empty list."""
    before, after = baseline.long_trials, candidate.long_trials
    shared = baseline.trials.keys() & candidate.trials.keys()
    rounds = sorted(before.keys() & after.keys() or (before.keys() | after.keys()) & shared)
    sides = baseline, candidate
    usual = [[found for n in rounds if (found := cell.read(n, _first_samples, series))] for cell in sides]
    # A series of one sample a trial, such as set-up, has no stalls.
    has_several = any(cell.read(number, _has_several, series) for cell in sides for number in rounds)
    if not has_several or any(len(trials) < len(rounds) for trials in usual):
        return []
    least = max(math.log1p(margin), _PART_OF_GAP * abs(median(verdicts.log_ratios(*usual))))
    ours, theirs = (
        [cell.read(number, _excess, series) if number in cell.long_trials else _Excess() for number in rounds]
        for cell in sides
    )
    return rounds if _shows_stalls(ours, theirs, least, are_disturbed(baseline, candidate)) else []


def judge_means(
    usual: Judgement, before: Sequence[float], after: Sequence[float], margin: float, confidence: Confidence
) -> Judgement:
    """Judges a pair by each side's mean in each long round. `usual` is the judgement by the medians of all rounds."""
    ours, theirs = ([Summary.of([mean]) for mean in side] for side in (before, after))
    by_means = verdicts.judge_paired(ours, theirs, margin, confidence)
    pooled = sum(after) / sum(before)
    if by_means.verdict == "same" and abs(math.log(pooled)) > _LOG_HEAVY / 2:
        # Most long trials met no stall, and the few that did weigh too much to be ignored.
        ratios = [b / a for a, b in zip(before, after, strict=True)]
        by_means = Judgement("inconclusive", pooled, (min(ratios), max(ratios)))
    return reconciled(usual, replace(by_means, statistic="mean"), pooled, margin)


def reconciled(usual: Judgement, by_means: Judgement, pooled: float, margin: float) -> Judgement:
    """Returns the judgement by means, unless it agrees with the usual one, which is less noisy.

    `pooled` is the ratio of the two sides' means over all long rounds.
    """
    if usual.shows_gap and by_means.verdict == "inconclusive":
        agrees = pooled > 1 + margin if usual.verdict == "slower" else pooled < 1 / (1 + margin)
        estimate = Judgement(usual.verdict, pooled, None, "mean", provisional=True)
        if not agrees:
            return by_means
        return usual if _are_alike(usual, estimate) else estimate
    return usual if by_means.verdict == usual.verdict and _are_alike(usual, by_means) else by_means


def _are_alike(first: Judgement, second: Judgement) -> bool:
    """Whether two judgements' intervals overlap. A judgement without an interval gets a wide one around its ratio."""
    spans = [
        each.interval or ((each.ratio or 1) / math.exp(_LOG_HEAVY), (each.ratio or 1) * math.exp(_LOG_HEAVY))
        for each in (first, second)
    ]
    return max(low for low, _ in spans) <= min(high or math.inf for _, high in spans)


def seconds_to_match(cell: CellEvidence, others: Sequence[CellEvidence]) -> float:
    """Returns how long the cell must run to make as many calls as the others did, and so meet the same stalls."""
    calls = max((calls_in(trial) for other in others for trial in other.long_trials.values()), default=0)
    return min(max(LONG_SECONDS, 1.1 * min(calls, LONG_CALLS) * (cell.typical(TIME) or 0)), _LONGEST_SECONDS)
