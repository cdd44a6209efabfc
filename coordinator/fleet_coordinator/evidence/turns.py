"""Reads the samples of a trial that alternated with others, turn by turn."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from statistics import fmean, median

from fleet_coordinator.evidence.series import ALMOST_ZERO, samples
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.series import TIME, SeriesName

# Other processes make a host busy from this many CPUs on.
_BUSY = 0.2


def alternated(first: TrialResult, second: TrialResult) -> bool:
    """Whether two trials of one round took turns with each other."""
    return bool(first.turns.group) and first.turns.group == second.turns.group


def _by_turn(trial: TrialResult, series: SeriesName) -> Iterator[list[float]]:
    """Yields nothing for a series that does not have a sample for each of the time's, such as the set-up."""
    values = samples(trial, series)
    if (series == TIME or series.is_phase) and len(values) == sum(trial.turns.samples):
        yield from (values[first:last] for first, last in pairwise([0, *accumulate(trial.turns.samples)]))


def logs_by_cycle(trial: TrialResult, series: SeriesName) -> dict[int, float]:
    """Returns the logarithm of each turn's median sample."""
    turns = zip(trial.turns.cycles, _by_turn(trial, series), strict=False)
    return {cycle: math.log(max(median(turn), ALMOST_ZERO)) for cycle, turn in turns}


def calm_figures(trial: TrialResult) -> list[float]:
    """Returns the seconds of a call in each turn, without any wait for a CPU.

    A scheduler favours a process that has just woken, so on a busy machine those waits depend on the turns' order.
    """
    turns = zip(_by_turn(trial, TIME), trial.turns.queued, strict=False)
    return [max(_calm(turn, queued), ALMOST_ZERO) for turn, queued in turns]


def _calm(turn: list[float], queued: float) -> float:
    # The wait may have fallen between two samples, so it is not trusted to explain more than they differ by.
    return max(min(median(turn), fmean(turn) * (1 - queued)), min(turn) if len(turn) > 1 else 0)


def calm_samples(trial: TrialResult, series: SeriesName) -> list[float]:
    """Returns the samples less each turn's wait for a CPU, or nothing if the trial's own threads may be its cause."""
    used = sorted(thread.cpu_seconds for thread in trial.usage.threads)
    if len(used) != 1 and not (used and sum(used[:-1]) < 0.01 * used[-1]):
        return []
    calm: list[float] = []
    for turn, queued in zip(_by_turn(trial, series), trial.turns.queued, strict=False):
        calm += [value * max(0.01, 1 - queued) for value in turn]
    return calm


def is_disturbed(trial: TrialResult) -> bool:
    """Whether other work competed with a trial whose waits for a CPU cannot be taken out of its samples."""
    return bool(trial.turns.group) and was_host_busy(trial) and not calm_samples(trial, TIME)


def was_host_busy(trial: TrialResult) -> bool:
    usage = trial.usage
    return usage.busy_seconds - usage.user_seconds - usage.system_seconds > _BUSY * usage.wall_seconds


def switch_costs(trial: TrialResult) -> list[float]:
    """Returns the log ratio of each turn after a change of sides to the turn that repeated it, where one did."""
    turns = pairwise(zip(calm_figures(trial), trial.turns.is_repeat, strict=False))
    return [math.log(cold / warm) for (cold, was_repeat), (warm, is_repeat) in turns if is_repeat and not was_repeat]
