"""Chooses the length of a workload's next trial: brief, ordinary, or long enough to meet rare stalls.

The sign test is exact for any number of samples in a trial, so brief trials do not raise the error rate.
"""

from collections.abc import Callable
from statistics import median

from fleet_coordinator.analysis.statistics import pairs, stalls, verdicts
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.series import LONG_SECONDS, samples, series_of
from fleet_proto.schema.agent_pb2 import Fallback
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.series import MEMORY_GROWTH, TIME

# A call of this length lasts as long as the whole warm-up of a workload with short calls.
_LONG_CALL_SECONDS = 0.02
_WIDEST_STEADY_RATIO = 1.5
# The factor by which a second call may differ from the samples' median, and still count as warm.
_SLACK = 1.05
_QUICK_TRIAL_SECONDS = 1.0


def is_plain(evidence: PlanEvidence, cell: str) -> bool:
    """Whether the cell's times so far are far apart from those of every cell that it is compared with."""
    plan = evidence.plan
    if plan.HasField("experiment"):
        # An experiment needs only its ends to be far apart, since its hybrid is expected to be like one of them.
        ends = pairs.between(evidence, evidence.cells[plan.experiment.fast], evidence.cells[plan.experiment.slow])
        return series_of(plan.experiment) == TIME and verdicts.is_plain(*ends.trials(TIME))
    own = pairs.pairs_with(evidence, cell)
    may_be_brief = own and not (plan.measure.rounds or plan.among_others or any(pair.record.series for pair in own))
    return bool(may_be_brief) and all(verdicts.is_plain(*pair.trials(TIME)) for pair in own)


def is_steady(cell: CellEvidence) -> bool:
    """Whether the cell's calls are so long and alike that a brief trial needs only one sample."""
    return _holds_in_half_of_trials(cell, _has_steady_samples)


def needs_no_warm_up(cell: CellEvidence) -> bool:
    """Whether the cell is steady from its second call on, so that the second call can be the only sample."""

    def is_warm_at_once(trial: TrialResult) -> bool:
        times = samples(trial, TIME)
        return _has_steady_samples(trial) and 1 / _SLACK <= trial.second_call / median(times) <= _SLACK

    return not cell.uses_gpu and _holds_in_half_of_trials(cell, is_warm_at_once)


def _has_steady_samples(trial: TrialResult) -> bool:
    times = samples(trial, TIME)
    return bool(times) and min(times) >= _LONG_CALL_SECONDS and max(times) <= _WIDEST_STEADY_RATIO * min(times)


def _holds_in_half_of_trials(cell: CellEvidence, test: Callable[[TrialResult], bool]) -> bool:
    """Whether at least half of the trials that had a warm-up pass the test. Only those trials have a `second_call`."""
    warmed = [trial for trial in cell.trials.values() if trial.second_call]
    return bool(warmed) and 2 * sum(map(test, warmed)) >= len(warmed)


def _is_nearing_small_gap(evidence: PlanEvidence, pair: pairs.JudgedPair) -> bool:
    """Whether a few more quick rounds may prove a gap. The long trials, which take most of the time, then come last."""
    judgement, measure = pair.judge(TIME), evidence.plan.measure
    is_quick = all(trial.seconds < _QUICK_TRIAL_SECONDS for trial in pair.candidate.trials.values())
    if measure.rounds or judgement.interval or not (judgement.ratio and is_quick and pair.awaits_long_trials):
        return False
    # In a suite, where this saves a round for every gap, the last round that the sign test needs is the long one.
    if evidence.plan.family and pair.rounds(TIME) + 1 >= pairs.confidence_of(evidence).fewest_rounds:
        return False
    is_small = not verdicts.is_plain(*pair.trials(TIME))
    return is_small and max(judgement.ratio, 1 / judgement.ratio) > 1 + measure.margin


def long_seconds(evidence: PlanEvidence, name: str) -> float:
    """Returns for how many seconds the cell's next trial looks for stalls and growth, or 0 for an ordinary trial."""
    cell, plan = evidence.cells[name], evidence.plan
    if not cell.kind.times_calls:
        return 0
    if plan.HasField("experiment"):
        if series_of(plan.experiment) == MEMORY_GROWTH:
            return LONG_SECONDS
        others = [other for other in evidence.cells.values() if other is not cell]
        return stalls.seconds_to_match(cell, others) if plan.experiment.by_means else 0
    own = pairs.pairs_with(evidence, name)
    stalling = [pair for pair in own if pair.has_stalls]
    if stalling:
        others = [end for pair in stalling for end in pair.sides if end is not cell]
        return stalls.seconds_to_match(cell, others)
    if any(MEMORY_GROWTH in (pair.series, *pair.large_in_doubt) for pair in own):
        return LONG_SECONDS
    if (plan.among_others or not own) and stalls.stalls_alone(cell, cell.main_series, plan.measure.unpaired_margin):
        return LONG_SECONDS
    if cell.fallback and cell.fallback.cause == Fallback.CAUSE_STALLS and not cell.long_trials:
        return LONG_SECONDS
    # Wait for the first round, which shows whether the gap is plain, unless the spec fixes enough rounds for a verdict.
    is_too_soon = not cell.trials and plan.measure.rounds < pairs.confidence_of(evidence).fewest_rounds
    if is_too_soon or cell.long_trials or (own and all(_is_nearing_small_gap(evidence, pair) for pair in own)):
        return 0
    # The slow side of a plain gap needs no long trial, since stalls there could only widen the gap.
    fastest = (min(pair.sides, key=lambda end: end.typical(TIME) or 0) for pair in own)
    return 0 if is_plain(evidence, name) and not any(end is cell for end in fastest) else LONG_SECONDS
