"""Builds the sections that say what each side ran on: its machine, packages and libraries."""

from collections.abc import Callable, Iterator, Sequence

from fleet_cli.render.results.sides import side_groups
from fleet_cli.render.wording.results import machine_text
from fleet_cli.reports.cells import MOST_GROUPS, MOST_ROWS, group_title, grouped
from fleet_cli.reports.page import Block, Paragraph, Row, Section, Table, Text, code, filled
from fleet_coordinator.analysis.diagnosis import fact_tables
from fleet_coordinator.analysis.facts.libraries import is_runtime, short_path, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.wording.names import listed
from fleet_proto.schema.evidence_pb2 import Library

# The sides that share a table, after a phrase for what they have in common, such as " on xeon".
Group = tuple[str, list[Side]]
_FACTS = {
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


def _machines(result: Result) -> Table:
    rows: list[Row] = []
    for name, host in result.evidence.hosts.items():
        if host.welcome:
            facts = host.welcome.facts
            memory = Text(f"{facts.memory_bytes / 1e9:.0f} GB" if facts.memory_bytes else "", facts.memory_bytes)
            libc = f"{facts.libc} {facts.libc_version}".strip()
            rows.append([name, machine_text(result, name), facts.arch, memory, facts.distribution, facts.kernel, libc])
    if result.host_kinds:
        alike: dict[tuple[Text | str, ...], list[str]] = {}
        for first, *rest in rows:
            alike.setdefault(tuple(rest), []).append(str(first))
        rows = [[listed(names), *rest] for rest, names in alike.items()]
    return Table.of(["host", "processor", "architecture", "memory", "system", "kernel", "libc"], rows)


def _versions(subject: str, sides: list[Side], rows: Sequence[fact_tables.Row[str]]) -> Table:
    entries: list[Row] = [[code(row.name), *map(code, row.values), "yes" if row.differs else ""] for row in rows]
    return Table.of([subject, *(side.name or "version" for side in sides), "differs"], entries, MOST_ROWS)


def _packages(sides: list[Side]) -> Table:
    return _versions("package", sides, sorted(fact_tables.package_rows(sides), key=lambda row: row.name != "python"))


def _components(sides: list[Side]) -> Table:
    """Lists the libraries whose versions no package's version tells, such as OpenSSL and OpenBLAS."""
    rows = fact_tables.component_rows(sides)
    for row in fact_tables.library_rows(sides):
        runtimes = [each for each in row.values if each and is_runtime(each.identity)]
        if runtimes and runtimes[0].identity.role != "interpreter":
            titles = [(title(each.identity) or row.name) if each else None for each in row.values]
            name = f"{row.name} of {runtimes[0].package or 'the host'}"
            rows.append(fact_tables.Row(name, titles, len(set(titles)) > 1))
    return _versions("library", sides, sorted(rows, key=lambda row: not row.differs))


def _facts(sides: list[Side], differing: bool) -> Table:
    rows: list[Row] = [
        [kind, code(row.name), *map(code, row.values if differing else row.values[:1])]
        for kind, rows_of in _FACTS.items()
        for row in rows_of(sides)
        if row.differs is differing
    ]
    return Table.of(["kind", "name", *([side.name for side in sides] if differing else ["value"])], rows, MOST_ROWS)


def _each_once(
    subject: str, groups: list[Group], table_of: Callable[[list[Side]], Table], is_detail: bool = False
) -> Iterator[Section]:
    """Yields a section for each distinct table, which names the groups that have it unless all do."""
    tables = [table_of(sides) for _, sides in groups]
    distinct = [table for place, table in enumerate(tables) if table.rows and table not in tables[:place]]
    for table in distinct:
        own = [group for group, other in zip(groups, tables, strict=True) if other == table]
        places = [*dict.fromkeys(shared.strip() or group_title(sides, "") for shared, sides in own)]
        name = subject if len(own) == len(groups) else f"{subject}, {listed(places, MOST_GROUPS)}"
        yield Section(name, [table], is_folded=is_detail or table is not distinct[0], is_detail=is_detail)


def tabulated_cells(result: Result) -> list[set[str]]:
    """Returns the ids of the cells in each group whose differences `environment_section` shows."""
    return [{side.evidence.cell.id for side in sides} for _, sides in list(side_groups(result))[:MOST_GROUPS]]


def environment_section(result: Result) -> Section:
    locked = list(side_groups(result, lambda cell: cell.cell.HasField("recipe")))
    observed = list(side_groups(result))[:MOST_GROUPS]
    same = "The same on all sides" if any(sides[1:] for _, sides in observed) else "Other facts"
    blocks: list[Block] = [
        _machines(result),
        *_each_once("Python and packages", locked[:MOST_GROUPS], _packages),
        *_each_once("Bundled and system libraries", observed, _components),
        *_each_once("Other differences", observed, lambda sides: _facts(sides, True)),
        *_each_once(same, observed, lambda sides: _facts(sides, False), is_detail=True),
    ]
    if len(locked) > MOST_GROUPS:
        blocks.append(Paragraph(f"These are the first {MOST_GROUPS} of {len(locked)} groups of cells."))
    return Section("Environment", blocks)


def _library_text(library: Library | None) -> Text:
    if library is None:
        return code(None)
    what = ", ".join(filter(None, [title(library.identity), library.sha256[:8] or library.problem]))
    return Text(what, note=short_path(library.path), is_code=True)


def _libraries(sides: list[Side], differing: bool) -> Table:
    rows: list[Row] = []
    for row in (row for row in fact_tables.library_rows(sides) if row.differs is differing):
        package = next(library.package for library in row.values if library)
        rows.append([code(row.name), package, *map(_library_text, row.values if differing else row.values[:1])])
    titles = [side.name for side in sides] if differing else ["content"]
    return Table.of(["library", "package", *titles], rows, MOST_ROWS)


def library_section(result: Result) -> Section:
    groups, sections = list(side_groups(result)), []
    for shared, sides in groups[:MOST_GROUPS]:
        same = Section("The same on all sides" if sides[1:] else "All", [_libraries(sides, False)], is_folded=True)
        sections += filled(Section(group_title(sides, shared), [_libraries(sides, True), *filled(same)]))
    return grouped("Libraries", sections, len(groups))
