"""Judges one experiment: is the hybrid as fast as the fast end, or as slow as the slow end?"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from fleet_coordinator.analysis.experiments.changes import ChangeKind
from fleet_coordinator.analysis.experiments.validity import returns_an_ends_value, why_invalid
from fleet_coordinator.analysis.statistics import methods, verdicts
from fleet_coordinator.analysis.statistics.intervals import Confidence, Interval, shift_interval
from fleet_coordinator.analysis.statistics.turns import log_ratio_in_turns
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.series import series_of, summary
from fleet_coordinator.wording.names import series_name
from fleet_proto.schema.records_pb2 import Experiment, Inquiry
from fleet_proto.series import MAIN_PHASE, SeriesName

# docs/experiments.md says when each state holds.
State = Literal["pending", "fast", "slow", "between", "undecided", "skipped", "no gap", "failed"]

# A hybrid differs from an end if they are a tenth of the gap apart, in logarithms, and at least 10% apart.
_PART_OF_GAP, _LEAST_DISTANCE = 0.1, math.log(1.1)
# A cause with a fifth of the gap is to be named, so in `fleet explain` this part of the gap is a difference too.
LEAST_PART = 0.15
# That part counts only from this distance on, since two builds of the same code can differ by less.
_LEAST_DISTANCE_OF_PART = math.log(1.025)
# Whether that part is left or won gets up to this many rounds. So does the side of a hybrid that is between the ends.
_ROUNDS_FOR_PART = 24
# Memory hardly varies from trial to trial, so a smaller gap is plain than in a time.
_PLAIN_MEMORY_RATIO = 1.1
# A hybrid that is this many times faster than both ends has probably skipped the work.
_TOO_FAST = 10
# If a program runs for less than this after its start-up, that time is mostly error in measuring the start-up.
_LEAST_MAIN_SECONDS = 1e-3


@dataclass(frozen=True)
class Outcome:
    state: State = "pending"
    rounds: int = 0
    # `gap` is the slow end's time over the fast end's, and `speedup` is the slow end's time over the hybrid's.
    gap: float | None = None
    speedup: float | None = None
    speedup_interval: Interval | None = None
    slower_than_fast: bool = False
    faster_than_slow: bool = False
    # Why the hybrid was skipped, or why an end failed.
    reason: str = ""
    # The hybrid's time over the fast end's.
    left: float | None = None
    # If the hybrid is faster or slower than both ends, its time over the nearer end's. Otherwise 1.
    beyond: float = 1
    # The rounds ran out before they showed whether the ends differ at all.
    ends_are_unresolved: bool = False
    # The hybrid's interval lies wholly above the fast end, or below the slow end, by however little.
    is_above_fast: bool = False
    is_below_slow: bool = False
    # The last lines of a hybrid that failed.
    output: str = ""
    # The rounds were measured for another gap of the same two cells.
    is_borrowed: bool = False

    @property
    def closes(self) -> bool | None:
        """Whether the hybrid closes the gap, or None if the experiment is no evidence either way."""
        if self.state in ("fast", "slow", "between"):
            return self.state == "fast" and not self.slower_than_fast
        return None

    @property
    def is_of_no_help(self) -> bool:
        return self.state == "slow" and not self.faster_than_slow

    @property
    def changes_nothing(self) -> bool:
        """In a hybrid that is slower than the slow end, one change may hide another's gain."""
        return self.is_of_no_help and self.beyond <= 1

    @property
    def has_gap(self) -> bool:
        """Whether the ends differed, and the hybrid could be placed against them."""
        return self.closes is not None

    def recovered(self, gap: float | None = None) -> float | None:
        """Returns the fraction of the gap's seconds that the hybrid saves."""
        gap = gap or self.gap
        return (1 - 1 / self.speedup) / (1 - 1 / gap) if self.speedup and gap and gap > 1 else None


def outcome_of(plan: PlanEvidence) -> Outcome:
    return _outcome(plan, plan.plan.experiment)


def borrowed_outcome(plan: PlanEvidence, inquiry: Inquiry) -> Outcome | None:
    """Judges another inquiry's experiment by this inquiry's series. Returns None if its rounds do not settle that."""
    experiment = copy.deepcopy(plan.plan.experiment)
    if inquiry.by_means and not experiment.by_means:
        return None
    experiment.series, experiment.by_means, experiment.expected_gap = inquiry.series, inquiry.by_means, inquiry.gap
    outcome = _outcome(plan, experiment)
    is_settled = outcome.has_gap or outcome.state == outcome_of(plan).state == "skipped"
    return replace(outcome, is_borrowed=True) if is_settled else None


def _outcome(plan: PlanEvidence, experiment: Experiment) -> Outcome:
    fast, slow, hybrid = (plan.cells[cell] for cell in (experiment.fast, experiment.slow, experiment.hybrid))
    # If the hybrid under test is also the fast end, its failure only skips the experiment.
    for end in [slow] if fast is hybrid and experiment.fast_is_hybrid else [slow, fast]:
        if end.problem:
            return Outcome("failed", reason=f"{end.cell.variant}: {end.problem.message}")
    if hybrid.problem:
        return Outcome("skipped", reason=hybrid.problem.message, output="\n".join(hybrid.problem.last_lines))
    cells, series = (fast, slow, hybrid), series_of(experiment)
    rounds = sorted(fast.trials.keys() & slow.trials.keys() & hybrid.trials.keys())
    if rounds and (reason := why_invalid(experiment.changes, fast, slow, hybrid)):
        return Outcome("skipped", len(rounds), reason=reason)
    if not rounds or methods.fallbacks(plan):
        return Outcome(rounds=len(rounds))
    logs = _log_costs(cells, rounds, series, experiment.by_means)
    if logs is None:
        return Outcome("skipped", len(rounds), reason=f"some trials have no figure for {series_name(series)}")
    if hybrid.typical(series) == 0 and fast.typical(series) and slow.typical(series):
        return Outcome("skipped", len(rounds), reason=f"its {series_name(series)} is zero, unlike either end's")
    confidence = Confidence(verdicts.ERROR, plan.is_sequential)
    plain_ratio = _PLAIN_MEMORY_RATIO if series.is_memory else verdicts.OBVIOUS_RATIO
    if len(rounds) < confidence.fewest_rounds and not _are_plain(logs, confidence, plain_ratio):
        return Outcome(rounds=len(rounds))
    if not experiment.by_means:
        logs = _in_turns(logs, cells, rounds, series)
    margin = plan.plan.measure.margin
    outcome = judge(logs[0], logs[1], logs[2], margin, experiment.expected_gap, confidence, experiment.least_part)
    if outcome.state == "pending" and len(rounds) < confidence.fewest_rounds:
        return Outcome(rounds=len(rounds))
    ratios = _beyond(logs, confidence), _beyond_after_start(cells, rounds, confidence)
    outcome = replace(outcome, beyond=max(ratios, key=lambda ratio: abs(math.log(ratio))))
    # A remedy is not a mixture of the two ends, so it may really beat both.
    is_remedy = any(key.startswith(ChangeKind.REMEDY) for key in experiment.changes)
    if outcome.beyond * _TOO_FAST < 1 and not (is_remedy or returns_an_ends_value(*cells)):
        return Outcome("skipped", len(rounds), reason="it is so much faster than both ends that it may skip the work")
    return outcome


def _log_costs(
    cells: Sequence[CellEvidence], rounds: Sequence[int], series: SeriesName, by_means: bool = False
) -> list[list[float]] | None:
    """Returns each cell's log cost in each round, or None if a trial lacks the series."""
    as_mean = any(cell.has_zeros(series) for cell in cells)
    found = [[cell.read(number, summary, series, as_mean) for number in rounds] for cell in cells]
    if not all(map(all, found)):
        return None
    return [[trial.mean if by_means else trial.median for trial in trials if trial] for trials in found]


def _are_plain(logs: list[list[float]], confidence: Confidence, ratio: float) -> bool:
    """Whether the ends are so far apart that an experiment may end before the sign test has its rounds."""
    interval = shift_interval(logs[0], logs[1], confidence.error)
    return confidence.is_sequential and interval is not None and interval[0] > math.log(ratio)


def _in_turns(
    logs: list[list[float]], cells: Sequence[CellEvidence], rounds: Sequence[int], series: SeriesName
) -> list[list[float]]:
    """Moves each end's log cost to where its turns put it against the hybrid's, in the rounds that had turns."""
    moved = []
    for end, own in zip(cells, logs, strict=True):
        ratios = (log_ratio_in_turns(cells[2], end, number, series) for number in rounds)
        moved.append([log if r is None else hybrid + r for log, hybrid, r in zip(own, logs[2], ratios, strict=True)])
    return moved


def _beyond_after_start(cells: Sequence[CellEvidence], rounds: Sequence[int], confidence: Confidence) -> float:
    """Like `_beyond`, for a program's time after start-up, since start-up can hide that the work was skipped."""
    has_startup = all(cell.kind.has_startup for cell in cells)
    logs = _log_costs(cells, rounds, MAIN_PHASE) if has_startup else None
    if logs is None or min(median(logs[0]), median(logs[1])) < math.log(_LEAST_MAIN_SECONDS):
        return 1
    return min(1, _beyond(logs, confidence))


def _beyond(logs: list[list[float]], confidence: Confidence) -> float:
    """Returns the hybrid's time over the nearer end's if it clearly lies outside both ends, and otherwise 1."""
    against_ends = [_differences(logs[2], end, confidence) for end in logs[:2]]
    if all(high < 0 for _, _, high in against_ends):
        return math.exp(max(middle for middle, _, _ in against_ends))
    if all(low > 0 for _, low, _ in against_ends):
        return math.exp(min(middle for middle, _, _ in against_ends))
    return 1


def _differences(first: Sequence[float], second: Sequence[float], confidence: Confidence) -> tuple[float, float, float]:
    """Returns the median of `first` minus `second`, and the two bounds of its interval."""
    values = [a - b for a, b in zip(first, second, strict=True)]
    interval = confidence.interval(values) or shift_interval(second, first, confidence.error)
    assert interval
    return median(values), *interval


def _least_distances(gap: float, least_part: float) -> tuple[float, float]:
    """Returns how far a hybrid must be from the fast end, and from the slow end, to differ. All are logarithms."""
    usual = max(_LEAST_DISTANCE, _PART_OF_GAP * gap)
    if not least_part or gap <= 0:
        return usual, usual
    of_part = math.log1p(least_part * math.expm1(gap)), -math.log1p(least_part * math.expm1(-gap))
    from_fast, from_slow = (min(usual, max(_LEAST_DISTANCE_OF_PART, each)) for each in of_part)
    return from_fast, from_slow


def judge(
    fast: Sequence[float],
    slow: Sequence[float],
    hybrid: Sequence[float],
    margin: float,
    expected: float,
    confidence: Confidence,
    least_part: float = 0,
) -> Outcome:
    """Judges a hybrid from each round's log times. `expected` is the ratio of the gap that is being explained."""
    gap, gap_low, gap_high = _differences(slow, fast, confidence)
    left, left_low, _ = _differences(hybrid, fast, confidence)
    won, won_low, won_high = _differences(slow, hybrid, confidence)
    # The hybrid against the midpoint between the ends.
    _, low, high = _differences(hybrid, [(a + b) / 2 for a, b in zip(fast, slow, strict=True)], confidence)
    limit, (from_fast, from_slow) = math.log1p(margin), _least_distances(gap, least_part)
    # A small part needs only to be certain, and not to be measured closely.
    slower_than_fast, faster_than_slow = (
        middle > apart and least > (0 if least_part else apart / 2)
        for middle, least, apart in ((left, left_low, from_fast), (won, won_low, from_slow))
    )
    rounds = len(fast)
    is_last = rounds >= confidence.most_rounds
    # The first intervals are wide, and must not hide that a part of the gap is left, or is won.
    is_blurred = (left > from_fast and not slower_than_fast) or (won > from_slow and not faster_than_slow)
    is_long_enough = is_last or (least_part > 0 and rounds >= _ROUNDS_FOR_PART)

    state: State
    ends_differ = gap > limit and gap_low > limit / 2
    if not ends_differ:
        is_gone = gap_high < max(limit, _PART_OF_GAP * math.log(expected))
        state = "no gap" if is_gone else "undecided" if is_last else "pending"
    elif is_blurred and rounds < (_ROUNDS_FOR_PART if least_part else confidence.fewest_rounds):
        state = "pending"
    elif high < 0 or low > 0:
        state = "fast" if high < 0 else "slow"
    elif left_low > 0 and won_low > 0 and (is_long_enough or max(-low, high) < gap / 4):
        # One of two equal causes puts a hybrid right at the midpoint, where more rounds would never pick a side.
        state = "between"
    else:
        state = "undecided" if is_last else "pending"
    interval = math.exp(won_low), math.exp(won_high)
    outcome = Outcome(
        state, rounds, math.exp(gap), math.exp(won), interval, slower_than_fast, faster_than_slow, left=math.exp(left)
    )
    outcome = replace(outcome, is_above_fast=left_low > 0, is_below_slow=won_low > 0)
    if state == "undecided" and not ends_differ:
        return replace(outcome, reason="the ends could not be told apart", ends_are_unresolved=True)
    return outcome


def next_round(plan: PlanEvidence) -> list[str]:
    return list(plan.cells) if outcome_of(plan).state == "pending" else []
