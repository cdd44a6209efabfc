"""When a trial may take fewer samples. The sign test is exact for any number of them, so this costs no errors."""

from statistics import fmean, median

from fleet_coordinator.analysis import verdicts
from fleet_coordinator.analysis.evidence import CellEvidence, PlanEvidence
from fleet_coordinator.analysis.pairs import paired_trials
from fleet_coordinator.analysis.series import samples

# One such call lasts as long as a whole warm-up of short ones.
_LONG_SECONDS = 0.02
_ALIKE, _SLACK = 1.5, 1.05


def is_plain(evidence: PlanEvidence, cell: str) -> bool:
    """Whether the cell's trials so far are far apart from all that it is compared with."""
    plan = evidence.plan
    own = [pair for pair in plan.pairs if cell in (pair.baseline, pair.candidate)]
    # Means count too, since a brief trial could miss the stalls that take a gap back.
    sides = (
        [[[median(trial), fmean(trial)] for trial in side] for side in paired_trials(evidence, pair, "time")]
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
