"""Rare slow calls, such as a checkpoint in every 50th step, which an ordinary trial is too short to meet.

Each workload gets one long trial. If that shows stalls, the cells go on in long trials and are judged by their totals.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

from fleet_coordinator.analysis.statistics import verdicts
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import LONG_CALLS, LONG_SECONDS, calls_in, costs
from fleet_proto.schema.evidence_pb2 import TrialResult

_LONGEST_SECONDS = 10.0
_ORDINARY_SAMPLES = 20
# A call that takes this many times the median is a stall, and no ordinary noise.
_SPIKE = 3
# Stalls that add this much to a cell's total count even if only some of its trials meet them.
_HEAVY = math.log(1.5)
# Stalls matter beside a gap between the medians if they are this part of it.
_PART_OF_GAP = 0.25
_MOST_TRIALS = 0.8


class _Excess(NamedTuple):
    """What a long trial holds that an ordinary one would have missed, as logarithms of ratios."""

    # Its mean over the median of its first samples. This also sees calls that grow slower.
    overall: float = 0
    # Its total over the total without spikes. A machine that changes its speed does not move this.
    spikes: float = 0


def _excess(trial: TrialResult | None, series: str) -> _Excess:
    values = costs(trial, series) if trial else []
    if not values or min(values) <= 0:
        return _Excess()
    middle = median(values)
    calm = sum(middle if value > _SPIKE * middle else value for value in values)
    return _Excess(math.log(fmean(values) / median(values[:_ORDINARY_SAMPLES])), math.log(sum(values) / calm))


def _shows_stalls(ours: Sequence[_Excess], theirs: Sequence[_Excess], least: float) -> bool:
    """A burst of other work hits either side, and only now and then. A stall comes back, and on the same side."""
    for before, after in zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        if max(math.log(fmean(map(math.exp, side))) for side in (before, after)) > max(_HEAVY, least):
            return True
        differences = [b - a for a, b in zip(before, after, strict=True)]
        if max(sum(sign * each > least for each in differences) for sign in (1, -1)) >= _MOST_TRIALS * len(before):
            return True
    return False


def stalls_alone(cell: CellEvidence, series: str, margin: float) -> bool:
    """For a cell that is not paired."""
    excesses = [_excess(trial, series) for trial in cell.long_trials.values()]
    return _shows_stalls([_Excess()] * len(excesses), excesses, math.log1p(margin))


def telling_rounds(baseline: CellEvidence, candidate: CellEvidence, series: str, margin: float) -> list[int]:
    """The long rounds by whose totals the two must be judged; empty if their medians tell the same story."""
    before, after = baseline.long_trials, candidate.long_trials
    shared = baseline.trials.keys() & candidate.trials.keys()
    rounds = sorted(before.keys() & after.keys() or (before.keys() | after.keys()) & shared)
    usual = [[costs(cell.trials[n], series)[:_ORDINARY_SAMPLES] for n in rounds] for cell in (baseline, candidate)]
    # A series of one sample a trial, such as set-up, has no stalls.
    if not rounds or not all(usual[0] + usual[1]) or max(map(len, usual[0] + usual[1])) == 1:
        return []
    least = max(math.log1p(margin), _PART_OF_GAP * abs(median(verdicts.log_ratios(*usual))))
    ours, theirs = ([_excess(side.get(number), series) for number in rounds] for side in (before, after))
    return rounds if _shows_stalls(ours, theirs, least) else []


def judge_totals(
    usual: Judgement, before: Sequence[float], after: Sequence[float], margin: float, error: float
) -> Judgement:
    """From the means of the long rounds. `usual` is the judgement of all rounds."""
    totals = verdicts.judge_paired([[mean] for mean in before], [[mean] for mean in after], margin, error)
    pooled = sum(after) / sum(before)
    if totals.verdict == "same" and abs(math.log(pooled)) > _HEAVY / 2:
        # Most long trials met no stall, and the few that did weigh too much to be ignored.
        ratios = [b / a for a, b in zip(before, after, strict=True)]
        totals = Judgement("inconclusive", pooled, (min(ratios), max(ratios)))
    return reconciled(usual, replace(totals, statistic="mean"), pooled, margin)


def reconciled(usual: Judgement, totals: Judgement, pooled: float, margin: float) -> Judgement:
    """The totals' judgement, unless it agrees with the usual one, which is less noisy. `pooled` is of all totals."""
    if usual.shows_gap and totals.verdict == "inconclusive":
        agrees = pooled > 1 + margin if usual.verdict == "slower" else pooled < 1 / (1 + margin)
        estimate = Judgement(usual.verdict, pooled, None, "mean", provisional=True)
        return totals if not agrees else usual if _are_alike(usual, estimate) else estimate
    return usual if totals.verdict == usual.verdict and _are_alike(usual, totals) else totals


def _are_alike(first: Judgement, second: Judgement) -> bool:
    """Whether their intervals overlap, or their ratios are close where there is none."""
    spans = [
        each.interval or ((each.ratio or 1) / math.exp(_HEAVY), (each.ratio or 1) * math.exp(_HEAVY))
        for each in (first, second)
    ]
    return max(low for low, _ in spans) <= min(high or math.inf for _, high in spans)


def seconds_to_match(cell: CellEvidence, others: Sequence[CellEvidence]) -> float:
    """How long a long trial must be to reach the calls that the others' did, and so any stall at the same call."""
    calls = max((calls_in(trial) for other in others for trial in other.long_trials.values()), default=0)
    return min(max(LONG_SECONDS, 1.1 * min(calls, LONG_CALLS) * (cell.typical("time") or 0)), _LONGEST_SECONDS)
