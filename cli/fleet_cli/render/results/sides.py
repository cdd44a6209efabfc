"""Prints cells side by side, with their differences first: `fleet show --env`, `--libs` and `--ops`."""

from collections.abc import Callable, Iterator, Sequence

from fleet_cli.render.text import dim, heading, table
from fleet_cli.render.units import signed_seconds
from fleet_coordinator.analysis.diagnosis import fact_tables
from fleet_coordinator.analysis.diagnosis.fact_tables import Row
from fleet_coordinator.analysis.facts.libraries import short_path, title
from fleet_coordinator.analysis.facts.side import Side, side_of
from fleet_coordinator.analysis.hotspots.hotspot import Cost
from fleet_coordinator.analysis.members.teams import teams_of
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import contrasted, full_name, point_name
from fleet_coordinator.wording.units import seconds
from fleet_proto.schema.evidence_pb2 import Library
from fleet_proto.series import TIME

_MOST_COLUMNS = 4
_WIDEST_COLUMN = 100

# Says whether a cell has the evidence that a table needs.
Has = Callable[[CellEvidence], object]
RowsOf = Callable[[Sequence[Side]], list[Row[str]]]


def _has_process_map(cell: CellEvidence) -> object:
    return cell.process


def side_groups(result: Result, has: Has = _has_process_map) -> Iterator[tuple[str, list[Side]]]:
    """Yields the groups of cells that share a table, each with a phrase for what they share, such as " on xeon".

    Each baseline goes with its candidates. Every other cell goes with the same cell of the other hosts.
    """
    groups: dict[object, list[CellEvidence]] = {}
    # Among many hosts, the median host and then the outliers come first.
    notable = [*(each.median.cell.host for each in result.rankings), *(each.host for each in result.outliers)]
    places = {host: place for place, host in enumerate(dict.fromkeys(notable))}
    ordered = sorted(result.cells, key=lambda cell: places.get(cell.cell.host, len(places)))
    for comparison in sorted(result.primary, key=lambda found: places.get(found.baseline.cell.host, len(places))):
        group = groups.setdefault(comparison.baseline.cell.id, [comparison.baseline])
        if not any(cell is comparison.candidate for cell in group):
            group.append(comparison.candidate)
    grouped = {cell.cell.id for group in groups.values() for cell in group}
    first_twins = {twin_key(cell.cell): cell for cell in reversed(ordered)}
    for cell in (cell for cell in ordered if cell.cell.id not in grouped):
        twins = groups.setdefault(twin_key(cell.cell), [first_twins[twin_key(cell.cell)]])
        if cell is not twins[0]:
            twins.append(cell)
    for group in groups.values():
        cells = [cell for cell in group if has(cell)]
        for start in range(1, max(len(cells), 2), _MOST_COLUMNS - 1) if cells else ():
            shown = [cells[0], *cells[start : start + _MOST_COLUMNS - 1]]
            names = contrasted(cell.cell for cell in shown)
            yield _shared(shown), [side_of(result.evidence, *named) for named in zip(shown, names, strict=True)]
    for team in teams_of(result.evidence):
        first, *others = [member.side for member in team if has(member.known)] or [team[0].side]
        for start in range(0, len(others), _MOST_COLUMNS - 1):
            yield f" on the members of {full_name(team[0].known.cell)}", [first, *others[start:][: _MOST_COLUMNS - 1]]


def _shared(cells: list[CellEvidence]) -> str:
    hosts, points = {cell.cell.host for cell in cells}, {point_name(cell.cell) for cell in cells}
    on_host = f" on {hosts.pop()}" if len(hosts) == 1 else ""
    return f"{on_host} at {points.pop()}" if len(points) == 1 and any(points) else on_host


def _section(name: str, differing: list[list[str]], same: list[list[str]], sides: list[Side]) -> Iterator[str]:
    """Yields the rows that differ, of which the first is the header, and then the rows that are the same."""
    if len(differing) > 1 or same:
        yield from ("", heading(name))
    if len(differing) > 1:
        yield from table(differing, indent=2)
    if same and len(sides) > 1:
        yield dim(f"  the same in {'both' if len(sides) == 2 else 'all'}:")
    yield from table(same, indent=2, header=False)


def _plain_sections(result: Result, name: str, rows_of: RowsOf, has: Has = _has_process_map) -> Iterator[str]:
    for shared, sides in side_groups(result, has):
        rows = rows_of(sides)
        differing = [["", *(side.name for side in sides)]]
        for row in (row for row in rows if row.differs):
            values = ["–" if value is None else value or '""' for value in row.values]
            if max(map(len, values)) <= _WIDEST_COLUMN:
                differing.append([row.name, *values])
            else:
                differing += [[row.name, f"{side.name}: {value}"] for side, value in zip(sides, values, strict=True)]
        same = [[row.name, row.values[0] or '""'] for row in rows if not row.differs]
        yield from _section(name + shared, differing, same, sides)


def environment_lines(result: Result) -> Iterator[str]:
    yield from _plain_sections(result, "Settings", fact_tables.setting_rows, lambda cell: True)
    yield from _plain_sections(result, "Packages", fact_tables.package_rows, lambda cell: cell.cell.HasField("recipe"))
    yield from _plain_sections(result, "Variables", fact_tables.variable_rows)
    yield from _plain_sections(result, "Threads", fact_tables.thread_rows)
    yield from _plain_sections(result, "Configuration", fact_tables.configuration_rows)
    yield from _plain_sections(result, "GPU", fact_tables.gpu_rows)
    if len(result.evidence.hosts) > 1 or result.evidence.member_plans:
        yield from _plain_sections(result, "CPU", fact_tables.cpu_rows)
        yield from _plain_sections(result, "Host", fact_tables.host_rows)


def _identity(library: Library) -> str:
    others = (each for each in library.embedded if each.implementation != library.identity.implementation)
    embedded = ", ".join(dict.fromkeys(map(title, others)))
    parts = [title(library.identity), f"with {embedded}" if embedded else "", library.problem]
    return " ".join(filter(None, parts))


def library_lines(result: Result) -> Iterator[str]:
    def each(row: Row[Library], fact: Callable[[Library], str]) -> str:
        return " | ".join(filter(None, dict.fromkeys(fact(library) for library in row.values if library)))

    def line(row: Row[Library]) -> list[str]:
        hashes = [(library.sha256[:8] or "unread") if library else "–" for library in row.values]
        return [
            row.name,
            each(row, lambda library: library.package or "–"),
            *(hashes if row.differs else hashes[:1]),
            each(row, _identity),
            dim(each(row, lambda library: short_path(library.path))),
        ]

    yield from _plain_sections(result, "Processes", fact_tables.process_rows)
    yield from _plain_sections(result, "Bindings", fact_tables.binding_rows)
    yield from _plain_sections(result, "Kernels chosen at run time", fact_tables.kernel_rows)
    for shared, sides in side_groups(result):
        rows = fact_tables.library_rows(sides)
        header = ["", "package", *(side.name for side in sides), "content", "path"]
        differing, same = ([line(row) for row in rows if row.differs is differs] for differs in (True, False))
        yield from _section(f"Libraries{shared}, by SHA-256", [header, *differing], same, sides)
    yield from _plain_sections(result, "Compilers and flags", fact_tables.build_rows)
    if not any(cell.process for cell in result.cells):
        yield from ("", "No libraries: no trial of this run finished.")


def op_lines(result: Result) -> Iterator[str]:
    def figures(cost: Cost | None) -> list[str]:
        if cost is None:
            return ["–", ""]
        return [seconds(cost.seconds), dim(" ".join([f"×{cost.calls:,.6g}", *cost.dtypes[:2], *cost.kernels[:1]]))]

    def change(row: Row[Cost]) -> str:
        before, after = (cost.seconds if cost else 0 for cost in row.values)
        return signed_seconds(after - before)

    for shared, sides in side_groups(result, lambda cell: cell.trace):
        rows = [["", *(text for side in sides for text in (side.name, "calls")), "change"]]
        for row in fact_tables.op_rows(sides):
            costs = (text for cost in row.values for text in figures(cost))
            rows.append([row.name, *costs, change(row) if len(sides) == 2 else ""])
        yield from ("", heading(f"Ops{shared}"))
        yield dim("  self time in one call of the workload, from one trial under torch's profiler")
        # Both totals are shown because they differ: the profiler adds time of its own, and saw only one trial.
        traced = [trace.seconds / trace.calls for side in sides if (trace := side.evidence.trace)]
        timed = [side.evidence.typical(TIME) or 0 for side in sides]
        for label, totals in (("the whole call, traced", traced), ("the whole call, timed", timed)):
            rows.append([dim(label), *(text for total in totals for text in (seconds(total), "")), ""])
        yield from table(rows, right=range(1, len(rows[0]), 2), indent=2)
    untraced = [full_name(cell.cell) for cell in result.cells if not cell.trace]
    if len(untraced) == len(result.cells):
        yield ""
        yield "No ops: they are traced for workloads that use torch, after timing, unless measure.profile is false."
    elif untraced:
        yield from ("", f"No ops for {', '.join(untraced)}.")
