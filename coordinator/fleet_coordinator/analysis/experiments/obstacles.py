"""Tells the user why a run, or some of its comparisons, cannot be explained, and what would help."""

from collections.abc import Iterable

from fleet_coordinator.analysis.experiments.explanation import is_explainable, is_wanted, wanted_comparisons
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics import stopping, verdicts
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.intervals import Confidence
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import contrasted, listed, series_name
from fleet_coordinator.wording.units import counted
from fleet_proto.series import TIME, SeriesName

_LEAST_MINUTES = 5


def check_series(metric: SeriesName, cells: Iterable[CellEvidence], subject: str) -> None:
    """Refuses a --metric that none of the measured cells has."""
    known = dict.fromkeys(str(series) for cell in cells for series in cell.series)
    if known and str(metric) not in known:
        raise InputError(f"--metric: {subject} has no `{metric}`", f"it has {', '.join(known)}")


def why_unexplained(result: Result, metric: SeriesName | None = None) -> str:
    """Returns one line for each reason why `fleet explain` leaves a comparison out, or "" if it takes up every gap."""
    run = result.evidence.run.id
    wanted = wanted_comparisons(result, metric)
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
    if obstacles or any(is_explainable(each, metric) for each in wanted):
        return "\n".join(obstacles)
    if result.failed:
        return f"Run {run} cannot be explained, since a cell failed before it was compared: see `fleet show {run}`."
    if metric and wanted_comparisons(result):
        is_measured = wanted or all(metric in cell.series for cell in result.cells)
        why = "it shows no gap there" if is_measured else "not both sides of a comparison have it"
        if all(each.kind == "host" for each in wanted_comparisons(result)) and not wanted:
            why = "hosts are not compared by it"
        return f"Run {run} has nothing to explain in {series_name(metric)}: {why}."
    if not wanted:
        return f"Run {run} has nothing to explain: it compares nothing. Give its spec two variants or hosts."
    if others := _series_names([each for each in result.comparisons if each.shows_gap]):
        pairs = {each.cell_ids for each in wanted}
        series = next((each.series for each in result.comparisons if each.shows_gap and each.cell_ids in pairs), None)
        how = f"To follow one, use `fleet explain {run} --metric {series}`." if series else ""
        return (
            f"Run {run} has nothing to explain in {_series_names(wanted)}. "
            f"Its gaps in {others}, which `fleet show {run}` gives, are not in the headline. {how}"
        ).strip()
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
