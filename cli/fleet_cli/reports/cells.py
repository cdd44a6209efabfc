"""Builds the blocks of a run's page that show its cells' figures, trials, ops and kernels."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from fleet_cli.render.diagnosis.kernels import traced_pairs
from fleet_cli.render.results.sides import side_groups
from fleet_cli.render.wording.outliers import folds
from fleet_cli.render.wording.results import figure_text, machine_text, row_name, series_labels
from fleet_cli.render.wording.verdicts import interval_text, verdict_text
from fleet_cli.reports import gaps
from fleet_cli.reports.page import Plot, Row, Section, Strip, Table, Text, code, filled
from fleet_coordinator.analysis.diagnosis import fact_tables
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.kernels.matches import find_matches
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.catalogue.listings import series_title
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import cell_name, contrasted, full_name, point_name
from fleet_proto.series import TIME, SeriesName

# Without these limits, the page of a large run would grow with the square of its number of cells.
MOST_GROUPS = 12
MOST_ROWS = 150
_MOST_VARIANT_COLUMNS = 4


def _verdict(comparison: Comparison | None) -> Text:
    if comparison is None or not comparison.is_judged:
        return Text("")
    judgement = comparison.as_shown
    number = judgement.ratio or (judgement.interval or [1])[0]
    return Text(verdict_text(judgement, comparison.is_of_size), number, judgement.verdict, interval_text(judgement))


def _figure(result: Result, cell: CellEvidence | None, series: SeriesName) -> Text:
    number = result.figure(cell, series)
    return Text(figure_text(cell, series, number), number or 0, "slower" if cell and cell.problem else "")


def results_table(result: Result) -> Table:
    """Gives each host a row and each variant a column. Where variants are too many, each gets a row instead."""
    variants = result.variants
    is_wide = 1 < len(variants) <= _MOST_VARIANT_COLUMNS
    rows = []
    for fold in folds(result):
        cells = fold.cells
        for columns in [variants] if is_wide else [[name] for name in cells]:
            variant = "" if is_wide or len(variants) == 1 else columns[0]
            for series, label in series_labels(result, [cells[name] for name in cells if name in columns]).items():
                row: Row = [Text(fold.name, note=machine_text(result, fold.host)), fold.point, variant, label.strip()]
                for name in columns:
                    cell, spread = cells.get(name), fold.spread(result, name, series)
                    figure = _figure(result, cell, series)
                    verdict = _verdict(result.comparison(cell, series) if cell else None)
                    if spread and verdict.text:
                        row += [figure, replace(verdict, note=spread)]
                    else:
                        row += [replace(figure, note=spread), verdict]
                rows.append(row)
    ratio = "its ratio" if is_wide and len(variants) > 2 else "ratio"
    titles = (title for name in (variants if is_wide else ["median"]) for title in (name, ratio))
    return Table.of(["host", "matrix", "variant", "figure", *titles], rows)


def other_comparisons(result: Result) -> Table:
    def row(found: Comparison) -> Row:
        relative = f", each relative to {found.relative_to}" if found.relative_to else ""
        names = full_name(found.candidate.cell), full_name(found.baseline.cell) + relative
        figure = row_name(found) or ("" if found.series == TIME else series_title(found.baseline, found.series))
        return [found.kind, *names, figure, _verdict(found)]

    # The section on hosts has the comparisons with the median host.
    shown = (each for each in result.beside_headline if not each.standing or (each.relative_to and each.shows_gap))
    return Table.of(["across", "cell", "against", "figure", "ratio"], [*map(row, shown)], 1000)


def plots(result: Result) -> Iterator[Plot]:
    """Plots the trials of each host, matrix point and series. A run without variants has one plot for each series."""
    groups: dict[tuple[str, str, SeriesName], list[CellEvidence]] = {}
    has_variants = len(result.variants) > 1
    in_headline: dict[str, list[SeriesName]] = {}
    for found in (found for found in result.headline if found.primary or found.is_large):
        for cell in found.cell_ids:
            in_headline.setdefault(cell, []).append(found.series)
    # Of hosts that agree, one is enough.
    hosts = {fold.host for fold in folds(result)} | {each.median.cell.host for each in result.rankings}
    for known in (known for known in result.cells if known.trials and known.cell.host in hosts):
        for series in dict.fromkeys([*(known.metrics or [TIME]), *in_headline.get(known.cell.id, ())]):
            place = (known.cell.host, point_name(known.cell)) if has_variants else ("", "")
            groups.setdefault((*place, series), []).append(known)
    for (host, point, series), cells in groups.items():
        names = contrasted(known.cell for known in cells) if len(cells) > 1 else [cell_name(cells[0].cell)]
        strips = []
        for name, known in zip(names, cells, strict=True):
            trials = [(number, median(found)) for number, found in known.samples_by_round(series).items()]
            strips.append(Strip(name, _figure(result, known, series).text, trials))
        unit = cells[0].unit(series) if series.is_metric else "B" if series.is_memory else "s"
        yield Plot(" · ".join(filter(None, [host, point, series_title(cells[0], series)])), strips, unit)


def grouped(title: str, sections: list[Section], total: int) -> Section:
    """Puts the sections of several groups of cells under one title, with all but the first folded."""
    if total == 1 and sections:
        return Section(title, sections[0].blocks, is_detail=True)
    if total > MOST_GROUPS:
        title += f", of the first {MOST_GROUPS} of {total} groups of cells"
    folded = [replace(section, is_folded=index > 0) for index, section in enumerate(sections)]
    return Section(title, folded, is_detail=True)


def group_title(sides: list[Side], shared: str) -> str:
    return ", ".join(side.name for side in sides) + shared


def op_section(result: Result) -> Section:
    groups, sections = list(side_groups(result, lambda cell: cell.trace)), []
    for shared, sides in groups[:MOST_GROUPS]:
        rows: list[Row] = []
        for row in fact_tables.op_rows(sides):
            spent = [cost.seconds if cost else 0 for cost in row.values]
            change = gaps.change_text(spent[1] - spent[0]) if len(sides) == 2 else Text("")
            rows.append([code(row.name), *map(gaps.cost_text, row.values), change])
        table = Table.of(["op, by self time on the host", *(side.name for side in sides), "change"], rows, MOST_ROWS)
        sections.append(Section(group_title(sides, shared), [table]))
    return grouped("Ops", filled(*sections), len(groups))


def kernel_section(result: Result) -> Section:
    pairs = list(traced_pairs(result))
    sections = [
        Section(name, [gaps.kernel_table(find_matches(first, second), (first.name, second.name))])
        for name, first, second in pairs[:MOST_GROUPS]
    ]
    return grouped("Kernels", sections, len(pairs))
