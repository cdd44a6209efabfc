"""Reads a benchmark's sweeps. They can clear it, or put it under suspicion, but never prove a gap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal, NamedTuple

from fleet_coordinator.analysis.statistics import verdicts
from fleet_coordinator.analysis.statistics.clearing import FEWEST_ROUNDS, rough_bounds
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import summary
from fleet_coordinator.evidence.turns import logs_by_cycle
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.schema.records_pb2 import Measure
from fleet_proto.series import SeriesName

State = Literal["open", "suspect", "closed"]

_MOST_SWEEPS = 24
# A false suspect costs as much as fifty sweeps. So until this many, both bounds must lie beyond the whole margin.
_SWEEPS_FOR_SMALL_GAP = 7
# An interval that is still this many margins wide after so many sweeps would not settle in the rest.
_SWEEPS_BEFORE_GIVING_UP, _HOPELESS = 10, 4
# A sweep's ratio is the mean of its cycles', without the highest and the lowest one in this many. For normal values,
# its standard error is this many median deviations, over the root of their number.
_TRIMMED, _ERROR_IN_DEVIATIONS = 4, 1.62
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


class Sweep(NamedTuple):
    """The log ratio of two sides in one sweep, its standard error, and the log ratio of their means."""

    log: float
    error: float
    of_means: float


def judge_sweeps(sweeps: Sequence[Sweep], measure: Measure, fewest: int = 0) -> Screening:
    if not sweeps:
        return Screening("open", Judgement(), 0)
    logs, of_means, limit = (
        [each.log for each in sweeps],
        [each.of_means for each in sweeps],
        math.log1p(measure.margin),
    )
    count, middle, interval = len(logs), median(logs), rough_bounds(logs, limit, [each.error for each in sweeps])
    low, high = interval or (-math.inf, math.inf)
    stalls = count > 1 and max(min(of_means), -max(of_means)) > max(_STALLING, limit)
    is_plain = count > 1 and max(min(logs), -max(logs)) > max(_PLAIN, limit)
    is_same = -limit <= low and high <= limit and not stalls
    # On a noisy host, half of all medians lie beyond the margin. A third of the interval is about one standard error.
    leans = stalls or abs(middle) > max(limit, (high - low) / 3 if interval else 0)
    is_hopeless = count >= _SWEEPS_BEFORE_GIVING_UP and high - low > _HOPELESS * limit
    judgement = verdicts.from_logs("same" if is_same else "inconclusive", middle, interval)
    state: State = "open"
    beyond = limit / 2 if count >= _SWEEPS_FOR_SMALL_GAP else limit
    if leans and (is_plain or low > beyond or high < -beyond or (stalls and count > FEWEST_ROUNDS)):
        state = "suspect"
    elif count >= (measure.rounds or (fewest if is_same or is_hopeless else max(fewest, _MOST_SWEEPS))):
        state = "suspect" if leans else "closed"
    return Screening(state, judgement, count, leans)


def _sweep(ours: TrialResult, theirs: TrialResult, series: SeriesName) -> Sweep | None:
    first, second = summary(ours, series), summary(theirs, series)
    if not (first and second):
        return None
    before, after = logs_by_cycle(ours, series), logs_by_cycle(theirs, series)
    ratios = [after[cycle] - before[cycle] for cycle in before.keys() & after.keys()] or [second.median - first.median]
    trimmed = len(ratios) // _TRIMMED
    middle = fmean(sorted(ratios)[trimmed : len(ratios) - trimmed]) if trimmed else median(ratios)
    error = _ERROR_IN_DEVIATIONS * median(abs(ratio - middle) for ratio in ratios) / math.sqrt(len(ratios))
    return Sweep(middle, error, second.mean - first.mean)


def screen(baseline: CellEvidence, candidate: CellEvidence, measure: Measure, fewest: int) -> Screening:
    trials = ((baseline.trials[number], candidate.trials[number]) for number in baseline.shared_rounds(candidate))
    return judge_sweeps([*filter(None, (_sweep(*pair, candidate.main_series) for pair in trials))], measure, fewest)


def sweeps_for_unpaired(benchmarks: int) -> int:
    """Returns the trials that each side needs for an unpaired interval, when this many share the error."""
    count = 1
    while math.comb(2 * count, count) * verdicts.ERROR < 2 * benchmarks:
        count += 1
    return count
