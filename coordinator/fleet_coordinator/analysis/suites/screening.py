"""Reads a benchmark's sweeps. They can clear it, or put it under suspicion, but never prove a gap."""

import math
from dataclasses import dataclass
from statistics import fmean, median, stdev
from typing import Literal

from fleet_coordinator.analysis.statistics import turns, verdicts
from fleet_coordinator.analysis.statistics.intervals import Interval, median_interval
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import summary
from fleet_coordinator.evidence.turns import logs_by_cycle
from fleet_proto.schema.records_pb2 import Measure

State = Literal["open", "suspect", "closed"]

FEWEST_SWEEPS, _MOST_SWEEPS = 3, 24
# An interval that is still this many margins wide after so many sweeps would not settle in the rest.
_SWEEPS_BEFORE_GIVING_UP, _HOPELESS = 10, 4
# The 97.5% quantiles of Student's t for 3, 4, 5… values. The last serves for any more.
_T = 4.31, 3.19, 2.78, 2.58, 2.45, 2.37, 2.31, 2.27, 2.23, 2.21, 2.18, 2.17, 2.15
_ERROR = 0.05
# Two sweeps that both show this ratio are enough for a suspicion.
_PLAIN = math.log(1.5)
# Stalls move the means and not the medians. Means are noisy, so every sweep must show this ratio between them.
_STALLING = math.log(1.25)


@dataclass(frozen=True)
class Screening:
    state: State
    # `same` or `inconclusive`.
    judgement: Judgement
    sweeps: int
    # The estimate lies beyond the margin and the noise, so the benchmark is a suspect if no more sweeps can be had.
    leans: bool = False


def interval_of(logs: list[float]) -> Interval | None:
    """Student's interval needs only three values. One from ranks needs six, but is not stretched by an outlier."""
    if len(logs) < FEWEST_SWEEPS:
        return None
    half = _T[min(len(logs) - FEWEST_SWEEPS, len(_T) - 1)] * stdev(logs) / math.sqrt(len(logs))
    choices = (fmean(logs) - half, fmean(logs) + half), median_interval(logs, _ERROR)
    return min(filter(None, choices), key=lambda ends: ends[1] - ends[0])


def judge_sweeps(logs: list[float], of_means: list[float], measure: Measure, fewest: int = 0) -> Screening:
    """`logs` has each sweep's log ratio, and `of_means` that of the sides' means."""
    if not logs:
        return Screening("open", Judgement(), 0)
    count, middle, limit, interval = len(logs), median(logs), math.log1p(measure.margin), interval_of(logs)
    low, high = interval or (-math.inf, math.inf)
    stalls = count > 1 and max(min(of_means), -max(of_means)) > max(_STALLING, limit)
    is_plain = count > 1 and max(min(logs), -max(logs)) > max(_PLAIN, limit)
    is_same = -limit <= low and high <= limit and not stalls
    # On a noisy host, half of all medians lie beyond the margin. A quarter of the interval is about one standard error.
    leans = stalls or abs(middle) > max(limit, (high - low) / 4 if interval else 0)
    is_hopeless = count >= _SWEEPS_BEFORE_GIVING_UP and high - low > _HOPELESS * limit
    judgement = verdicts.from_logs("same" if is_same else "inconclusive", middle, interval)
    state: State = "open"
    if leans and (is_plain or low > 0 or high < 0 or (stalls and count > FEWEST_SWEEPS)):
        state = "suspect"
    elif count >= (measure.rounds or (fewest if is_same or is_hopeless else max(fewest, _MOST_SWEEPS))):
        state = "suspect" if leans else "closed"
    return Screening(state, judgement, count, leans)


def screen(baseline: CellEvidence, candidate: CellEvidence, measure: Measure, fewest: int) -> Screening:
    series, sides, logs, of_means = candidate.main_series, (baseline, candidate), [], []
    for number in baseline.shared_rounds(candidate):
        ours, theirs = (summary(side.trials[number], series) for side in sides)
        if ours and theirs:
            in_turns = turns.log_ratio_of_cycles(*(logs_by_cycle(side.trials[number], series) for side in sides))
            logs.append(theirs.median - ours.median if in_turns is None else in_turns)
            of_means.append(theirs.mean - ours.mean)
    return judge_sweeps(logs, of_means, measure, fewest)


def sweeps_for_unpaired(benchmarks: int) -> int:
    """Returns the trials that each side needs for an unpaired interval, when this many share the error."""
    count = 1
    while math.comb(2 * count, count) * verdicts.ERROR < 2 * benchmarks:
        count += 1
    return count
