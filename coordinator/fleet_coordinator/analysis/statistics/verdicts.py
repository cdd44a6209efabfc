"""The rules that turn samples into a verdict. docs/method.md gives their reasons and their measured error rates.

In this module a trial is just the summary of its costs, so lower is better.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from fleet_coordinator.analysis.statistics.intervals import Confidence, Interval, median_interval, shift_interval
from fleet_coordinator.evidence.series import Summary

Verdict = Literal["slower", "faster", "same", "inconclusive"]
Trials = Sequence[Summary]

# The chance of a wrong interval, shared among a host's primary comparisons.
ERROR = 0.01
# With too few rounds for the sign test, a gap needs each slow figure to be this many times each fast one.
OBVIOUS_RATIO = 2
# A log ratio beyond this comes from ALMOST_ZERO on one side, so its size means nothing.
_BOUNDLESS = math.log(1e30)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict = "inconclusive"
    # Candidate over baseline. None where a side timed out, or its figure is zero.
    ratio: float | None = None
    interval: tuple[float, float | None] | None = None
    statistic: Literal["median", "mean"] = "median"
    # The verdict rests on too few rounds or on a timeout, or a side failed before it was settled.
    provisional: bool = False
    # One side's figure is zero.
    against_zero: bool = False

    @property
    def shows_gap(self) -> bool:
        return self.verdict in ("slower", "faster")

    def is_in_doubt(self, margin: float) -> bool:
        """Whether the verdict is inconclusive, and the ratio is either unknown or slower by more than the margin."""
        return self.verdict == "inconclusive" and (self.ratio is None or self.ratio > 1 + margin)

    def inverted(self) -> "Judgement":
        """Returns the judgement with the reciprocal ratio and interval, which turns those of a cost into a rate's."""
        low, high = self.interval or (0, 0)
        interval = (1 / high if high else 0.0, 1 / low if low else None) if self.interval else None
        return replace(self, ratio=self.ratio and 1 / self.ratio, interval=interval)


def log_medians(trials: Trials) -> list[float]:
    return [trial.median for trial in trials]


def log_ratios(baseline: Trials, candidate: Trials) -> list[float]:
    return [b - a for a, b in zip(log_medians(baseline), log_medians(candidate), strict=True)]


def judge_paired(
    baseline: Trials,
    candidate: Trials,
    margin: float,
    confidence: Confidence,
    differences: Sequence[float] = (),
    plain_ratio: float = OBVIOUS_RATIO,
) -> Judgement:
    """Judges two sides whose trials come from the same rounds, in the same order.

    `differences` has each round's log ratio. By default that is the ratio of the two trials' medians.
    Sides that are `plain_ratio` apart in all trials need fewer rounds.
    """
    differences = differences or log_ratios(baseline, candidate)
    interval = confidence.interval(differences)
    if interval is None:
        is_early = confidence.is_sequential and is_plain(baseline, candidate, plain_ratio)
        shift = shift_interval(log_medians(baseline), log_medians(candidate), confidence.error) if is_early else None
        if shift is None:
            return _too_few(baseline, candidate, median(differences))
        widest = min(*shift, *differences), max(*shift, *differences)
        return from_logs("slower" if shift[0] > 0 else "faster", median(differences), widest)
    (low, high), middle, limit = interval, median(differences), math.log1p(margin)

    # Frequent slow calls move the trials' means and not their medians. Means decide where they show the larger gap.
    of_means = [b.mean - a.mean for a, b in zip(baseline, candidate, strict=True)]
    means = confidence.interval(of_means) or interval
    if means[0] > max(limit, high):
        return from_logs("slower", median(of_means), means, "mean")
    if means[1] < min(-limit, low):
        return from_logs("faster", median(of_means), means, "mean")
    if middle > limit and low > limit / 2:
        return from_logs("slower", middle, interval)
    if middle < -limit and high < -limit / 2:
        return from_logs("faster", middle, interval)
    return from_logs("same" if -limit <= low and high <= limit else "inconclusive", middle, interval)


def judge_unpaired(baseline: Trials, candidate: Trials, margin: float, error: float = ERROR) -> Judgement:
    before, after = log_medians(baseline), log_medians(candidate)
    judgement = judge_logs(before, after, margin, error)
    return judgement if judgement.interval else _too_few(baseline, candidate, median(after) - median(before))


def judge_logs(baseline: Sequence[float], candidate: Sequence[float], margin: float, error: float = ERROR) -> Judgement:
    """Judges two unpaired sets of logarithms, either of times or of each host's own ratios."""
    middle, limit = median(candidate) - median(baseline), math.log1p(margin)
    before, after = median_interval(baseline, error), median_interval(candidate, error)
    # A run that met a plain gap has too few trials for an interval of their own.
    interval = (after[0] - before[1], after[1] - before[0]) if before and after else None
    interval = interval or shift_interval(baseline, candidate, error)
    if interval is None:
        return from_logs("inconclusive", middle, None)
    low, high = interval
    if low > limit or high < -limit:
        return from_logs("slower" if low > limit else "faster", middle, (low, high))
    return from_logs("same" if -limit <= low and high <= limit else "inconclusive", middle, (low, high))


def _too_few(baseline: Trials, candidate: Trials, middle: float) -> Judgement:
    before, after = ([end for trial in side for end in (trial.least, trial.most)] for side in (baseline, candidate))
    if _are_far_apart(before, after):
        return replace(from_logs("slower" if middle > 0 else "faster", middle, None), provisional=True)
    return from_logs("inconclusive", middle, None)


def is_plain(baseline: Trials, candidate: Trials, ratio: float = OBVIOUS_RATIO) -> bool:
    """Means count as well as medians, since rare stalls could cancel a gap between the medians."""
    before, after = ([log for trial in side for log in (trial.median, trial.mean)] for side in (baseline, candidate))
    return bool(before) and _are_far_apart(before, after, ratio)


def _are_far_apart(before: Sequence[float], after: Sequence[float], ratio: float = OBVIOUS_RATIO) -> bool:
    return max(min(after) - max(before), min(before) - max(after)) > math.log(ratio)


def from_logs(
    verdict: Verdict, middle: float, interval: Interval | None, statistic: Literal["median", "mean"] = "median"
) -> Judgement:
    """Makes a Judgement from the logarithms of a ratio and of its interval."""
    if abs(middle) > _BOUNDLESS:
        return Judgement(verdict, statistic=statistic, against_zero=True)
    if interval is None:
        return Judgement(verdict, math.exp(middle), None, statistic)
    low, high = (math.exp(end) if abs(end) < _BOUNDLESS else None for end in interval)
    return Judgement(verdict, math.exp(middle), (low or 0.0, high), statistic)
