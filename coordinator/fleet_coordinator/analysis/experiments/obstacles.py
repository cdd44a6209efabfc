"""Tells the user why a run, or some of its comparisons, cannot be explained, and what would help."""

from fleet_coordinator.analysis.experiments.explanation import is_explainable, is_wanted
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics import stopping, verdicts
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.intervals import Confidence
from fleet_coordinator.wording.names import contrasted, listed, series_name
from fleet_coordinator.wording.units import counted
from fleet_proto.series import TIME

_LEAST_MINUTES = 5


def why_unexplained(result: Result) -> str:
    """Returns one line for each reason why `fleet explain` leaves a comparison out, or "" if it takes up every gap."""
    run = result.evidence.run.id
    wanted = [comparison for comparison in result.comparisons if is_wanted(comparison)]
    sound = [each for each in wanted if not (each.baseline.problem or each.candidate.problem)]
    obstacles = []
    if undecided := [each for each in sound if each.judgement.verdict == "inconclusive"]:
        obstacles.append(_why_undecided(result, undecided))
    unsized = [each for each in wanted if each.shows_gap and not each.judgement.ratio]
    if zeros := _series_names([each for each in unsized if each.judgement.against_zero]):
        obstacles.append(f"Run {run} shows a gap in {zeros}, but experiments need a ratio, and one side's figure is 0.")
    if not all(each.judgement.against_zero for each in unsized):
        obstacles.append(
            f"Run {run} shows a gap, but a side that timed out cannot be experimented on: raise `measure.timeout`."
        )
    if obstacles or any(map(is_explainable, wanted)):
        return "\n".join(obstacles)
    if result.failed:
        return f"Run {run} cannot be explained, since a cell failed before it was compared: see `fleet show {run}`."
    if not wanted:
        return f"Run {run} has nothing to explain: it compares nothing. Give its spec two variants or hosts."
    if others := _series_names([each for each in result.comparisons if each.shows_gap]):
        return (
            f"Run {run} has nothing to explain in {_series_names(wanted)}. "
            f"Experiments do not follow its gaps in {others}, which `fleet show {run}` gives."
        )
    return f"Run {run} has nothing to explain: it shows no gap."


def _series_names(comparisons: list[Comparison]) -> str:
    names = (
        series_name(each.series) if each.kind != "matrix" or is_wanted(each) else "the matrix" for each in comparisons
    )
    return listed(list(dict.fromkeys(names)))


def _why_undecided(result: Result, undecided: list[Comparison]) -> str:
    run, first = result.evidence.run, undecided[0]
    baseline, candidate = contrasted([first.baseline.cell, first.candidate.cell])
    question = f"whether {candidate} differs from {baseline}"
    if first.first_call_discrepancy or first.series != TIME:
        question += " in later calls" if first.series == TIME else f" in {series_name(first.series)}"
    if undecided[1:]:
        question += f", and for {counted(len(undecided) - 1, 'more comparison')}"
    if not first.baseline.is_comparable(first.candidate, first.series):
        return f"Run {run.id} cannot tell {question}: their figures have different units or directions."
    untold = f"{counted(first.rounds, 'round')} did not tell {question}"
    cells = {side.cell.id for each in undecided for side in (each.baseline, each.candidate)}
    plans = [plan for plan in result.evidence.plans if not cells.isdisjoint(stopping.unfinished_cells(plan))]
    if plans:
        minutes = max(_LEAST_MINUTES, *(round(2 * plan.seconds / 60) for plan in plans))
        resume = f"fleet resume {run.id} --budget {minutes}m"
        return f"Run {run.id} lacks rounds: {untold}. Add more with `{resume}`, and explain it again."
    if first.rounds < Confidence(verdicts.ERROR).most_rounds and not run.HasField("bisection"):
        so = "" if any(map(is_explainable, result.comparisons)) else ", and so has nothing to explain yet"
        more = f"--set measure.rounds={max(32, 4 * first.rounds)}"
        return f"Run {run.id} lacks rounds{so}: {untold}. Run its spec again with `{more}`."
    return f"Run {run.id} is too noisy: {untold}. Try a quieter host, or more work in a call."
