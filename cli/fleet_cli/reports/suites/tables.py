"""Builds the tables of a suite's benchmarks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet_cli.render.wording import suites
from fleet_cli.render.wording.gaps import shortened
from fleet_cli.render.wording.results import figure_text
from fleet_cli.render.wording.verdicts import interval_text, verdict_text
from fleet_cli.reports.page import Row, Table, Text
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.catalogue.listings import series_title
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import listed
from fleet_proto.series import SeriesName

# The ids of a comparison's two cells.
Ends = tuple[str, str]
# The entries of a row, by their columns.
_Entries = dict[str, Text | str]

_BRIEF = "benchmark", "sides", "before", "after", "result", "interval"
_FULL = *_BRIEF, "rounds", "host", "hotspot", "note"


def _figure(known: CellEvidence, series: SeriesName, figure: float | None) -> Text:
    return Text(figure_text(known, series, figure), figure, "slower" if known.problem else "" if figure else "dim")


class Tables:
    def __init__(self, result: Result, anchors: Mapping[Ends, str]) -> None:
        """`anchors` has the subpage of each pair of cells that has one."""
        self._result, self._anchors = result, anchors
        self._main = suites.main_comparisons(result)
        pairs = {tuple(suites.side_name(result, side) for side in found.sides) for found in self._main}
        # The names of the two sides, if all comparisons have the same.
        self._sides = pairs.pop() if len(pairs) == 1 else ()
        self._hotspots = {
            found.cell_ids: group.hotspot.name for group in result.groups if group.hotspot for found, _ in group.members
        }
        self._large: dict[Ends, list[Comparison]] = {}
        for found in (found for found in result.comparisons if found.is_large):
            self._large.setdefault(found.cell_ids, []).append(found)

    def brief(self, comparisons: Sequence[Comparison], most: int, *more_columns: str) -> Table:
        table = self._table([*_BRIEF, *more_columns], [*map(self._compared, comparisons[:most])])
        return replace(table, left_out=max(0, len(comparisons) - most))

    def all_benchmarks(self) -> Table:
        """Has a row for each main comparison, with the gaps first, and then the cells that are in none."""
        gaps = [found for group in self._result.groups for found, _ in group.members]
        rest = (found for found in self._main if not found.shows_gap)
        rows = [*map(self._compared, (*gaps, *rest)), *self._uncompared()]
        return replace(self._table(_FULL, rows), has_filter=True)

    def without_gap(self, most: int) -> Table:
        rows = [*(self._compared(found) for found in self._main if not found.shows_gap), *self._uncompared()]
        return replace(self._table([*_BRIEF, "note"], rows[:most]), left_out=max(0, len(rows) - most))

    def across_hosts(self) -> Table:
        result = self._result
        others = [found for found in result.comparisons if found.kind == "host" and not result.is_main(found)]
        rows = [self._compared(found) | {"sides": suites.sides_text(result, found)} for found in others]
        return replace(self._table(_BRIEF, rows, is_named=False), has_filter=True)

    def _table(self, columns: Sequence[str], rows: list[_Entries], is_named: bool = True) -> Table:
        before, after = self._sides if self._sides and is_named else ("baseline", "candidate")
        titles = {"before": before, "after": after if self._main else "median"}
        filled: list[Row] = [[row.get(column, "") for column in columns] for row in rows]
        return Table.of([titles.get(column, column) for column in columns], filled, len(rows))

    def _place(self, known: CellEvidence, link: str = "") -> _Entries:
        host = known.cell.host if self._result.evidence.run.is_pool else ""
        return {"benchmark": Text(known.cell.benchmark, is_code=True, link=link), "host": host}

    def _compared(self, found: Comparison) -> _Entries:
        result, judgement, series = self._result, found.as_shown, found.series
        before, after = (_figure(side, series, result.figure(side, series)) for side in found.sides)
        row = self._place(found.candidate, self._anchors.get(found.cell_ids, ""))
        row |= {"sides": "" if self._sides else suites.sides_text(result, found), "before": before, "after": after}
        if not found.is_judged:
            return row | {"result": self._status(found.sides)}
        aside = "" if series == found.candidate.main_series else f"in {series_title(found.baseline, series)}"
        ratio = judgement.ratio or (judgement.interval or [1])[0]
        interval = interval_text(judgement)
        large = (
            f"{series_title(each.baseline, each.series)} {verdict_text(each.judgement, each.is_of_size)}"
            for each in self._large.get(found.cell_ids, ())
        )
        return row | {
            "result": Text(verdict_text(judgement, found.is_of_size), ratio, judgement.verdict, aside),
            "interval": Text(interval, judgement.interval[0] if interval and judgement.interval else None, "dim"),
            "rounds": Text(str(found.rounds), found.rounds),
            "hotspot": Text(shortened(self._hotspots.get(found.cell_ids, "")), is_code=True),
            "note": "; ".join(large),
        }

    def _status(self, cells: Sequence[CellEvidence]) -> Text:
        if any(known.problem for known in cells):
            return Text("failed", tone="slower")
        is_skipped = any(known.skipped for known in cells)
        return Text("skipped" if is_skipped else "" if all(k.trials for k in cells) else "not measured", tone="dim")

    def _uncompared(self) -> Iterator[_Entries]:
        result, compared = self._result, {cell for found in self._main for cell in found.cell_ids}
        lacking = result.suite.one_sided if result.suite else ()
        one_sided = {(each.benchmark, known.cell.host): each.has for each in lacking for known in each.has}
        rows: dict[str, list[CellEvidence]] = {}
        for known in (known for known in result.cells if known.cell.benchmark and known.cell.id not in compared):
            is_a_side = suites.side_name(result, known) in self._sides
            rows.setdefault(known.cell.benchmark if is_a_side else known.cell.id, []).append(known)
        for cells in rows.values():
            row = self._place(cells[0]) | {"result": self._status(cells)}
            for known in cells:
                name = suites.side_name(result, known)
                figure = _figure(known, known.main_series, known.typical(known.main_series))
                column = "before" if self._sides[:1] == (name,) else "after"
                row[column] = figure if known.trials or known.problem else Text("–", tone="dim")
                row["sides"] = "" if name in self._sides else name
                if known.trials:
                    row["rounds"] = Text(str(len(known.trials)), len(known.trials))
            if has := one_sided.get((cells[0].cell.benchmark, cells[0].cell.host)):
                row["result"] = Text(f"only in {listed([suites.side_name(result, k) for k in has], 3)}", tone="dim")
            yield row
