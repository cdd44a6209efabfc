"""Builds the blocks of a run's page that show its cells' figures, trials and facts."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from fleet_cli.render.diagnosis.kernels import traced_pairs
from fleet_cli.render.results.sides import side_groups
from fleet_cli.render.wording.results import cell_groups, figure_text, machine_text, row_name, series_labels
from fleet_cli.render.wording.verdicts import interval_text, verdict_text
from fleet_cli.reports import gaps
from fleet_cli.reports.page import Plot, Row, Section, Strip, Table, Text, code, filled
from fleet_coordinator.analysis.diagnosis import fact_tables
from fleet_coordinator.analysis.facts.libraries import short_path, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.kernels.matches import find_matches
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import cell_name, contrasted, full_name, point_name
from fleet_proto.schema.evidence_pb2 import Library
from fleet_proto.series import TIME, SeriesName

# Without these limits, the page of a large run would grow with the square of its number of cells.
_MOST_GROUPS = 12
_MOST_ROWS = 150
_MOST_VARIANT_COLUMNS = 4
_FACTS = {
    "package": fact_tables.package_rows,
    "setting": fact_tables.setting_rows,
    "variable": fact_tables.variable_rows,
    "threads": fact_tables.thread_rows,
    "binding": fact_tables.binding_rows,
    "kernel": fact_tables.kernel_rows,
    "configuration": fact_tables.configuration_rows,
    "GPU": fact_tables.gpu_rows,
    "CPU": fact_tables.cpu_rows,
    "host": fact_tables.host_rows,
}


def _verdict(comparison: Comparison | None) -> Text:
    if comparison is None or not comparison.is_judged:
        return Text("")
    judgement = comparison.as_shown
    number = judgement.ratio or (judgement.interval or [1])[0]
    return Text(verdict_text(judgement), number, judgement.verdict, interval_text(judgement))


def _figure(result: Result, cell: CellEvidence | None, series: SeriesName) -> Text:
    number = result.figure(cell, series)
    return Text(figure_text(cell, series, number), number or 0, "slower" if cell and cell.problem else "")


def results_table(result: Result) -> Table:
    """Gives each host a row and each variant a column. Where variants are too many, each gets a row instead."""
    variants = result.variants
    is_wide = 1 < len(variants) <= _MOST_VARIANT_COLUMNS
    rows = []
    for (host, point), cells in cell_groups(result).items():
        for columns in [variants] if is_wide else [[name] for name in cells]:
            variant = "" if is_wide or len(variants) == 1 else columns[0]
            for series, label in series_labels(result, [cells[name] for name in cells if name in columns]).items():
                row: Row = [Text(host, note=machine_text(result, host)), point, variant, label.strip()]
                for cell in map(cells.get, columns):
                    row += [_figure(result, cell, series), _verdict(result.comparison(cell, series) if cell else None)]
                rows.append(row)
    ratio = "its ratio" if is_wide and len(variants) > 2 else "ratio"
    titles = (title for name in (variants if is_wide else ["median"]) for title in (name, ratio))
    return Table.of(["host", "matrix", "variant", "figure", *titles], rows)


def other_comparisons(result: Result) -> Table:
    def row(found: Comparison) -> Row:
        relative = f", each relative to {found.relative_to}" if found.relative_to else ""
        names = full_name(found.candidate.cell), full_name(found.baseline.cell) + relative
        return [found.kind, *names, row_name(found), _verdict(found)]

    return Table.of(["across", "cell", "against", "figure", "ratio"], [*map(row, result.beside_headline)], 1000)


def plots(result: Result) -> Iterator[Plot]:
    """Plots the trials of each host, matrix point and series. A run without variants has one plot for each series."""
    groups: dict[tuple[str, str, SeriesName], list[CellEvidence]] = {}
    has_variants = len(result.variants) > 1
    for known in (known for known in result.cells if known.trials):
        for series in known.metrics or [TIME]:
            place = (known.cell.host, point_name(known.cell)) if has_variants else ("", "")
            groups.setdefault((*place, series), []).append(known)
    for (host, point, series), cells in groups.items():
        names = contrasted(known.cell for known in cells) if len(cells) > 1 else [cell_name(cells[0].cell)]
        strips = []
        for name, known in zip(names, cells, strict=True):
            trials = [(number, median(found)) for number, found in known.samples_by_round(series).items()]
            strips.append(Strip(name, _figure(result, known, series).text, trials))
        unit = "s" if series == TIME else cells[0].unit(series)
        yield Plot(" · ".join(filter(None, [host, point, series.label])), strips, unit)


def _library_text(library: Library | None) -> Text:
    if library is None:
        return code(None)
    what = ", ".join(filter(None, [title(library.identity), library.sha256[:8] or library.problem]))
    return Text(what, note=short_path(library.path), is_code=True)


def _grouped(title: str, sections: list[Section], total: int) -> Section:
    """Puts the sections of several groups of cells under one title, with all but the first folded."""
    if total == 1 and sections:
        return Section(title, sections[0].blocks, is_detail=True)
    if total > _MOST_GROUPS:
        title += f", of the first {_MOST_GROUPS} of {total} groups of cells"
    folded = [replace(section, is_folded=index > 0) for index, section in enumerate(sections)]
    return Section(title, folded, is_detail=True)


def _facts(sides: list[Side], differing: bool) -> Table:
    rows: list[Row] = [
        [kind, code(row.name), *map(code, row.values if differing else row.values[:1])]
        for kind, rows_of in _FACTS.items()
        for row in rows_of(sides)
        if row.differs is differing
    ]
    return Table.of(["kind", "name", *([side.name for side in sides] if differing else ["value"])], rows, _MOST_ROWS)


def _libraries(sides: list[Side], differing: bool) -> Table:
    rows: list[Row] = []
    for row in (row for row in fact_tables.library_rows(sides) if row.differs is differing):
        package = next(library.package for library in row.values if library)
        rows.append([code(row.name), package, *map(_library_text, row.values if differing else row.values[:1])])
    titles = [side.name for side in sides] if differing else ["content"]
    return Table.of(["library", "package", *titles], rows, _MOST_ROWS)


def fact_sections(result: Result) -> Iterator[Section]:
    groups = list(side_groups(result))
    for name, table_of in (("Libraries", _libraries), ("Environment", _facts)):
        sections = []
        for shared, sides in groups[:_MOST_GROUPS]:
            same = Section("The same on all sides" if sides[1:] else "All", [table_of(sides, False)], is_folded=True)
            sections += filled(Section(_title(sides, shared), [table_of(sides, True), *filled(same)]))
        yield _grouped(name, sections, len(groups))


def _title(sides: list[Side], shared: str) -> str:
    return ", ".join(side.name for side in sides) + shared


def op_section(result: Result) -> Section:
    groups, sections = list(side_groups(result, lambda cell: cell.trace)), []
    for shared, sides in groups[:_MOST_GROUPS]:
        rows: list[Row] = []
        for row in fact_tables.op_rows(sides):
            spent = [cost.seconds if cost else 0 for cost in row.values]
            change = gaps.change_text(spent[1] - spent[0]) if len(sides) == 2 else Text("")
            rows.append([code(row.name), *map(gaps.cost_text, row.values), change])
        table = Table.of(["op, by self time on the host", *(side.name for side in sides), "change"], rows, _MOST_ROWS)
        sections.append(Section(_title(sides, shared), [table]))
    return _grouped("Ops", filled(*sections), len(groups))


def kernel_section(result: Result) -> Section:
    pairs = list(traced_pairs(result))
    sections = [
        Section(name, [gaps.kernel_table(find_matches(first, second), (first.name, second.name))])
        for name, first, second in pairs[:_MOST_GROUPS]
    ]
    return _grouped("Kernels", sections, len(pairs))
