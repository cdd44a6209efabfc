"""The parts of a run's page that show its cells: their figures, their trials, and their facts side by side."""

from collections.abc import Iterator
from statistics import median

import click

from fleet_cli.render import units
from fleet_cli.render.diagnosis.kernels import traced_pairs
from fleet_cli.render.results.sides import side_groups
from fleet_cli.render.results.summary import headline_text, machine_text, row_name, series_labels, variant_names
from fleet_cli.reports import gaps
from fleet_cli.reports.page import Plot, Section, Strip, Table, Text, code, filled
from fleet_coordinator.analysis.diagnosis import fact_tables
from fleet_coordinator.analysis.facts.libraries import short_path, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.kernels.matches import find_matches
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import cell_name, contrasted, full_name, point_name
from fleet_proto.schema.evidence_pb2 import Library
from fleet_proto.series import TIME, SeriesName

# Beyond these, a page would grow with the square of a large run.
MOST_GROUPS = 12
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


def verdict_text(judgement: Judgement | None) -> Text:
    if judgement is None:
        return Text("")
    words, interval = (click.unstyle(text) for text in (units.verdict(judgement), units.interval(judgement)))
    return Text(words, judgement.ratio or (judgement.interval or [1])[0], judgement.verdict, interval)


def _figure(result: Result, cell: CellEvidence | None, series: SeriesName) -> Text:
    number = result.figure(cell, series) if cell else None
    text = click.unstyle(headline_text(result, cell, series))
    return Text(text, number or 0, "slower" if cell and cell.problem else "")


def results_table(result: Result) -> Table:
    """Hosts by variants. Very many variants get a row each."""
    judged = {
        (found.candidate.cell.id, found.series): found.as_shown
        for found in result.headline
        if found.rounds or found.judgement.provisional
    }
    variants = variant_names(result)
    is_wide = 1 < len(variants) <= _MOST_VARIANT_COLUMNS
    groups: dict[tuple[str, str, str], dict[str, CellEvidence]] = {}
    for known in result.cells:
        cell = known.cell
        own = "" if is_wide or len(variants) == 1 else cell.variant
        groups.setdefault((cell.host, point_name(cell), own), {})[cell.variant if is_wide else ""] = known
    columns, rows = variants if is_wide else [""], []
    for (host, point, variant), cells in groups.items():
        welcome = result.evidence.hosts[host].welcome
        machine = machine_text(welcome.facts, result) if welcome else ""
        for series, label in series_labels(list(cells.values()), result).items():
            row: list[Text | str] = [Text(host, note=machine), point, variant, label.strip()]
            for known in map(cells.get, columns):  # type: ignore[assignment]
                judgement = judged.get((known.cell.id, series)) if known else None
                row += [_figure(result, known, series), verdict_text(judgement)]
            rows.append(row)
    ratio = "ratio" if len(columns) < 3 else "its ratio"
    return Table.of(
        ["host", "matrix", "variant", "figure", *(text for name in columns for text in (name or "median", ratio))], rows
    )


def other_comparisons(result: Result) -> Table:
    def row(found: Comparison) -> list[Text | str]:
        relative = f", each relative to {found.relative_to}" * bool(found.relative_to)
        names = full_name(found.candidate.cell), full_name(found.baseline.cell) + relative
        return [found.kind, *names, row_name(found), verdict_text(found.as_shown)]

    primary = {found.cell_ids for found in result.primary}
    others = [each for each in result.comparisons if each.cell_ids not in primary]
    return Table.of(["across", "cell", "against", "figure", "ratio"], [row(found) for found in others], 1000)


def plots(result: Result) -> Iterator[Plot]:
    """One for each host, matrix point and figure. Cells that would stand alone in theirs share one."""
    groups: dict[tuple[str, str, SeriesName], list[CellEvidence]] = {}
    has_variants = len(variant_names(result)) > 1
    for known in (known for known in result.cells if known.trials):
        for series in known.metrics or [TIME]:
            place = (known.cell.host, point_name(known.cell)) if has_variants else ("", "")
            groups.setdefault((*place, series), []).append(known)
    for (host, point, series), cells in groups.items():
        names = contrasted(known.cell for known in cells) if len(cells) > 1 else [cell_name(cells[0].cell)]
        strips = [
            Strip(
                name,
                click.unstyle(headline_text(result, known, series)),
                [(number, median(found)) for number, found in known.samples_by_round(series).items()],
            )
            for name, known in zip(names, cells, strict=True)
        ]
        unit = "s" if series == TIME else cells[0].unit(series)
        yield Plot(" · ".join(filter(None, [host, point, series.label])), strips, unit)


def _library_text(library: Library | None) -> Text:
    if library is None:
        return code(None)
    what = ", ".join(filter(None, [title(library.identity), library.sha256[:8] or library.problem]))
    return Text(what, note=short_path(library.path), is_code=True)


def _grouped(title: str, sections: list[Section], total: int) -> Section:
    if total == 1 and sections:
        return Section(title, sections[0].blocks, is_detail=True)
    title += f", of the first {MOST_GROUPS} of {total} groups of cells" * (total > MOST_GROUPS)
    return Section(title, sections, is_detail=True)


def _facts(sides: list[Side], differing: bool) -> Table:
    rows: list[list[Text | str]] = [
        [kind, code(row.name), *map(code, row.values if differing else row.values[:1])]
        for kind, rows_of in _FACTS.items()
        for row in rows_of(sides)
        if row.differs is differing
    ]
    return Table.of(["kind", "name", *([side.name for side in sides] if differing else ["value"])], rows, _MOST_ROWS)


def _libraries(sides: list[Side], differing: bool) -> Table:
    rows: list[list[Text | str]] = [
        [
            code(row.name),
            next(library.package for library in row.values if library),
            *map(_library_text, row.values if differing else row.values[:1]),
        ]
        for row in fact_tables.library_rows(sides)
        if row.differs is differing
    ]
    return Table.of(
        ["library", "package", *([side.name for side in sides] if differing else ["content"])], rows, _MOST_ROWS
    )


def fact_sections(result: Result) -> list[Section]:
    groups, sections = list(side_groups(result, lambda cell: cell.process)), []
    for name, table_of in (("Libraries", _libraries), ("Environment", _facts)):
        own = [
            Section(
                ", ".join(side.name for side in sides) + shared,
                [
                    *[table for table in [table_of(sides, True)] if table.rows],
                    *filled(
                        Section(
                            "The same on all sides" if sides[1:] else "All", [table_of(sides, False)], is_folded=True
                        )
                    ),
                ],
                is_folded=bool(place),
            )
            for place, (shared, sides) in enumerate(groups[:MOST_GROUPS])
        ]
        sections.append(_grouped(name, filled(*own), len(groups)))
    return sections


def op_section(result: Result) -> Section:
    groups, sections = list(side_groups(result, lambda cell: cell.trace)), []
    for place, (shared, sides) in enumerate(groups[:MOST_GROUPS]):
        rows: list[list[Text | str]] = []
        for row in fact_tables.op_rows(sides):
            spent = [cost.seconds if cost else 0 for cost in row.values]
            change = gaps.change_text(spent[1] - spent[0]) if len(sides) == 2 else Text("")
            rows.append([code(row.name), *map(gaps.cost_text, row.values), change])
        table = Table.of(["op, by self time on the host", *(side.name for side in sides), "change"], rows, _MOST_ROWS)
        sections.append(Section(", ".join(side.name for side in sides) + shared, [table], is_folded=bool(place)))
    return _grouped("Ops", filled(*sections), len(groups))


def kernel_section(result: Result) -> Section:
    pairs = list(traced_pairs(result))
    sections = [
        Section(
            name, [gaps.kernel_table(find_matches(first, second), (first.name, second.name))], is_folded=bool(place)
        )
        for place, (name, first, second) in enumerate(pairs[:MOST_GROUPS])
    ]
    return _grouped("Kernels", sections, len(pairs))
