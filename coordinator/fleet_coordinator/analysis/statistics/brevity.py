"""How long a workload's next trial is. The sign test is exact for any number of samples, so fewer cost no errors."""

from statistics import fmean, median

from fleet_coordinator.analysis.statistics import pairs, stalls, verdicts
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.series import LONG_SECONDS, samples

# One such call lasts as long as a whole warm-up of short ones.
_LONG_SECONDS = 0.02
_ALIKE, _SLACK = 1.5, 1.05


def is_plain(evidence: PlanEvidence, cell: str) -> bool:
    """Whether the cell's trials so far are far apart from all that it is compared with."""
    plan = evidence.plan
    own = pairs.pairs_with(evidence, cell)
    # Means count too, since a brief trial could miss the stalls that take a gap back.
    sides = (
        [[[median(trial), fmean(trial)] for trial in side] for side in pairs.paired_trials(evidence, pair, "time")]
        for pair in own
    )
    is_free = own and not (plan.measure.rounds or plan.among_others or any(pair.series for pair in own))
    return bool(is_free) and all(before and verdicts.are_far_apart(before, after) for before, after in sides)


def is_steady(cell: CellEvidence) -> bool:
    """Whether long calls were alike from the second on, in at least half of its trials that had a warm-up."""
    warmed = [(trial.second_call, samples(trial, "time")) for trial in cell.trials.values() if trial.second_call]
    steady = sum(
        bool(times)
        and min(times) >= max(_LONG_SECONDS, max(times) / _ALIKE)
        and min(times) / _SLACK <= second <= max(times) * _SLACK
        for second, times in warmed
    )
    return 2 * steady >= len(warmed) > 0 and not cell.uses_gpu


def long_seconds(evidence: PlanEvidence, name: str) -> float:
    """For how long the cell's next trial looks for stalls; 0 for an ordinary trial."""
    cell, plan = evidence.cells[name], evidence.plan
    if not cell.kind.times_calls:
        return 0
    if plan.HasField("experiment"):
        others = [other for other in evidence.cells.values() if other is not cell]
        return stalls.seconds_to_match(cell, others) if plan.experiment.by_means else 0
    own = pairs.pairs_with(evidence, name)
    stalling = [pair for pair in own if pairs.stall_rounds(evidence, pair)]
    if stalling:
        others = [end for pair in stalling for end in pairs.ends_of(evidence, pair) if end is not cell]
        return stalls.seconds_to_match(cell, others)
    if (plan.among_others or not own) and stalls.stalls_alone(cell, cell.main_series, plan.measure.unpaired_margin):
        return LONG_SECONDS
    # The first round shows whether a gap is plain. Only fixed rounds that are all needed for an interval cannot wait.
    is_too_soon = not cell.trials and plan.measure.rounds < verdicts.looks(pairs.error_of(evidence))[0]
    if is_too_soon or cell.long_trials:
        return 0
    # Stalls could only widen a plain gap on its slow side.
    fastest = (min(pairs.ends_of(evidence, pair), key=lambda end: end.typical("time") or 0) for pair in own)
    return 0 if is_plain(evidence, name) and not any(end is cell for end in fastest) else LONG_SECONDS
