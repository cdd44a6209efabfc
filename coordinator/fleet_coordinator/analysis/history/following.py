"""Reduces runs to the points of their cells' histories, one run at a time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from statistics import median

from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.facts.side import Side, side_of
from fleet_coordinator.analysis.history.cells import CellHistory, Point
from fleet_coordinator.analysis.history.origins import Origin, changes_between, origin_of
from fleet_coordinator.analysis.history.readings import Readings, own_reading, paired_reading
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import twin_key, unpaired
from fleet_coordinator.analysis.statistics.verdicts import Judgement, judge_unpaired
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import Summary, summary
from fleet_coordinator.wording.names import contrasted
from fleet_proto.schema.records_pb2 import Cell, Measure
from fleet_proto.series import SeriesName


@dataclass(frozen=True)
class _Latest:
    """What the next run is compared with."""

    side: Side
    origin: Origin
    trials: list[Summary]


def _summaries(known: CellEvidence, series: SeriesName) -> dict[int, Summary]:
    as_mean = known.has_zeros(series)
    return {number: found for number, trial in known.trials.items() if (found := summary(trial, series, as_mean))}


def _suite_key(cell: Cell) -> tuple[str, str, bytes]:
    return cell.host, cell.variant, cell.matrix.SerializeToString()


class _Run:
    """One run's points. What a suite's benchmarks share is worked out once."""

    def __init__(self, result: Result) -> None:
        self._evidence = result.evidence
        self._measures = {plan.plan.host: plan.plan.measure for plan in result.evidence.plans}
        suites = (plan for plan in result.evidence.plans if plan.suite)
        self._suites = {_suite_key(known.cell): known for plan in suites for known in plan.cells.values()}
        self._described: dict[int, tuple[Side, Origin]] = {}
        self._changes: dict[tuple[Origin, Origin], list[Difference]] = {}
        self._baselines = {
            found.candidate.cell.id: found.baseline for found in reversed(result.comparisons) if found.paired
        }

    def described(self, known: CellEvidence) -> tuple[Side, Origin]:
        """A benchmark is described by its suite's cell, even in a run that also timed it in processes of its own."""
        whole = self._suites.get(_suite_key(known.cell), known.described)
        if id(whole) not in self._described:
            side = side_of(self._evidence, whole)
            self._described[id(whole)] = side, origin_of(self._evidence, side)
        return self._described[id(whole)]

    def _changes_since(self, latest: _Latest, side: Side, origin: Origin) -> list[Difference]:
        origins = latest.origin, origin
        if origins not in self._changes:
            self._changes[origins] = changes_between((latest.side, side), origins)
        return self._changes[origins]

    def extend(self, history: CellHistory, known: CellEvidence, latest: _Latest | None) -> _Latest | None:
        """Adds the cell's point to its history. Returns None if the cell has no trials."""
        series, (side, origin) = history.series, self.described(known)
        if not (by_round := _summaries(known, series)):
            history.points.append(Point(origin))
            return None
        trials, measure = list(by_round.values()), self._measures.get(known.cell.host, Measure())
        history.is_rate, history.margin = known.is_rate(series), measure.margin
        history.cell.host, history.cell.arch = known.cell.host, known.cell.arch
        value = median(map(median, known.samples_by_round(series).values()))
        point, readings = Point(origin, value, len(trials)), Readings(own_reading(trials))
        if baseline := self._baselines.get(known.cell.id):
            theirs = _summaries(baseline, series)
            if rounds := [(theirs[number], trial) for number, trial in by_round.items() if number in theirs]:
                paired = paired_reading(rounds)
                readings = Readings(readings.own, paired, self.described(baseline)[1].build)
                history.baseline = contrasted([baseline.cell, known.cell])[0]
                point = replace(point, ratio=math.exp(paired.typical.value * (-1 if history.is_rate else 1)))
        if latest:
            judgement = _judged(latest, known, trials, measure.unpaired_margin)
            point = replace(point, judgement=judgement, changes=self._changes_since(latest, side, origin))
        history.points.append(point)
        history.readings.append(readings)
        return _Latest(side, origin, trials)


def _judged(latest: _Latest, known: CellEvidence, trials: list[Summary], margin: float) -> Judgement:
    if known.cell.benchmark:
        return judge_unpaired(latest.trials, trials, margin)
    return unpaired("run", latest.side.evidence, known, margin)[0].judgement


def _identity(cell: Cell) -> Cell:
    return Cell(host=cell.host, arch=cell.arch, variant=cell.variant, matrix=cell.matrix, benchmark=cell.benchmark)


def history_of(results: Iterable[Result], is_wanted: Callable[[Cell], bool] = lambda _: True) -> list[CellHistory]:
    """Returns a history for each cell, series and unit. `results` must come oldest first."""
    histories: dict[object, list[CellHistory]] = {}
    latest: dict[int, _Latest] = {}
    for result in results:
        run, is_pool = _Run(result), result.evidence.run.is_pool
        for known in (each for each in result.cells if is_wanted(each.cell)):
            own = histories.setdefault((None if is_pool else known.cell.host, twin_key(known.cell)), [])
            series = known.main_series
            unit = known.unit(series)
            # A failed cell has no series of its own, so it joins the first history under its name.
            history = next(
                (each for each in own if not known.trials or (each.series, each.unit) == (series, unit)), None
            )
            if history is None:
                own.append(history := CellHistory(_identity(known.cell), series, unit, is_pool))
            if newest := run.extend(history, known, latest.get(id(history))):
                latest[id(history)] = newest
    return [history for own in histories.values() for history in own]
