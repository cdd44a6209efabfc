"""Judges a pair in which one side timed out, which gives only a lower bound on the gap."""

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import samples
from fleet_proto.schema.evidence_pb2 import TrialFailure
from fleet_proto.series import FIRST_CALL, SETUP, TIME, SeriesName

_SERIES_OF_STAGE = {"setup": SETUP, "first_call": FIRST_CALL}


def judge_timeout(baseline: CellEvidence, candidate: CellEvidence, series: SeriesName, margin: float) -> Judgement:
    """Return a provisional gap, or an inconclusive judgement if no timeout proves a gap."""
    if (bound := _least_ratio(candidate, baseline, series)) > 1 + margin:
        return Judgement("slower", interval=(bound, None), provisional=True)
    if (bound := _least_ratio(baseline, candidate, series)) > 1 + margin:
        return Judgement("faster", interval=(0.0, 1 / bound), provisional=True)
    return Judgement()


def _least_ratio(stuck: CellEvidence, other: CellEvidence, judged: SeriesName) -> float:
    """Divide the time that the timed-out call had run by the other side's slowest such call.

    Return 0 if `stuck` did not time out, or if its timeout says nothing about the judged series.
    """
    trial = stuck.failed_trial
    if trial is None or trial.failure.kind != TrialFailure.KIND_TIMED_OUT or not trial.failure.seconds_in_call:
        return 0
    series = _SERIES_OF_STAGE.get(trial.failure.stage, TIME)
    # A slow step of a window also bounds the window's metric, if that metric is a time or a rate.
    window_metric = SeriesName.metric(stuck.cell.recipe.window.metric)
    is_step = series == TIME and judged == window_metric and other.is_speed(judged)
    if not (is_step or judged == (SETUP if series == SETUP else TIME)):
        return 0
    finished = [sample for good in other.trials.values() for sample in samples(good, series)]
    # If the timeout came early in a call, the trial's finished calls give a better bound.
    seconds = max(trial.failure.seconds_in_call, min(samples(trial, series), default=0))
    slowest = max(finished, default=0.0)
    return seconds / slowest if slowest else 0
