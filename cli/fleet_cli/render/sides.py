"""Cells side by side, with the differences first: `fleet show --env`, `--libs` and `--ops`."""

from collections.abc import Callable, Iterator

from fleet_cli.render import units
from fleet_cli.render.text import dim, heading, table
from fleet_coordinator.analysis import differences
from fleet_coordinator.analysis.comparisons import twin_key
from fleet_coordinator.analysis.differences import OpCost, Row
from fleet_coordinator.analysis.evidence import CellEvidence
from fleet_coordinator.analysis.names import contrasted, full_name, point_name
from fleet_coordinator.analysis.result import Result
from fleet_proto.evidence_pb2 import Library

_MOST_COLUMNS = 4


def _groups(result: Result, has: Callable[[CellEvidence], object]) -> Iterator[tuple[str, list[CellEvidence]]]:
    """Each baseline with its candidates. Then each remaining cell with its twin on the first host that has one."""
    groups: dict[object, list[CellEvidence]] = {}
    for comparison in result.primary:
        groups.setdefault(comparison.baseline.cell.id, [comparison.baseline]).append(comparison.candidate)
    grouped = {cell.cell.id for group in groups.values() for cell in group}
    first_twins = {twin_key(cell.cell): cell for cell in reversed(result.cells)}
    for cell in (cell for cell in result.cells if cell.cell.id not in grouped):
        twins = groups.setdefault(twin_key(cell.cell), [first_twins[twin_key(cell.cell)]])
        twins += [] if cell is twins[0] else [cell]
    for group in groups.values():
        cells = [cell for cell in group if has(cell)]
        for start in range(1, max(len(cells), 2), _MOST_COLUMNS - 1) if cells else ():
            shown = [cells[0], *cells[start : start + _MOST_COLUMNS - 1]]
            yield _shared(shown), shown


def _shared(cells: list[CellEvidence]) -> str:
    hosts, points = {cell.cell.host for cell in cells}, {point_name(cell.cell) for cell in cells}
    return "".join(
        f" {word} {min(names)}" for word, names in (("on", hosts), ("at", points)) if len(names) == 1 and min(names)
    )


def _names(cells: list[CellEvidence]) -> list[str]:
    return contrasted(cell.cell for cell in cells)


def _sections(
    title: str, differing: list[list[str]], same: list[list[str]], cells: list[CellEvidence]
) -> Iterator[str]:
    """`differing` begins with its header."""
    yield from ("", heading(title))
    if len(differing) > 1:
        yield from table(differing, indent=2)
    if same and len(cells) > 1:
        yield dim(f"  the same in {'both' if len(cells) == 2 else 'all'}:")
    yield from table(same, indent=2, header=False)


def environment_lines(result: Result) -> Iterator[str]:
    kinds: list[tuple[str, Callable[[list[CellEvidence]], list[Row[str]]], Callable[[CellEvidence], object]]] = [
        ("Settings", differences.setting_rows, lambda cell: True),
        ("Packages", differences.package_rows, lambda cell: cell.cell.HasField("recipe")),
        ("Variables", differences.variable_rows, lambda cell: cell.process),
    ]
    for title, rows_of, has in kinds:
        for shared, cells in _groups(result, has):
            rows = rows_of(cells)
            differing = [
                [row.name, *("–" if v is None else v or '""' for v in row.values)] for row in rows if row.differs
            ]
            same = [[row.name, row.values[0] or '""'] for row in rows if not row.differs]
            yield from _sections(title + shared, [["", *_names(cells)], *differing], same, cells)


def library_lines(result: Result) -> Iterator[str]:
    def owner(row: Row[Library]) -> str:
        return ", ".join(dict.fromkeys(library.package or "–" for library in row.values if library))

    def sha256(library: Library | None) -> str:
        return (library.sha256[:8] or "unread") if library else "–"

    def paths(row: Row[Library]) -> str:
        return dim(" | ".join(dict.fromkeys(differences.short_path(library.path) for library in row.values if library)))

    for shared, cells in _groups(result, lambda cell: cell.process):
        rows = differences.library_rows(cells)
        differing = [[row.name, owner(row), *map(sha256, row.values), paths(row)] for row in rows if row.differs]
        same = [[row.name, owner(row), sha256(row.values[0]), paths(row)] for row in rows if not row.differs]
        header = ["", "package", *_names(cells), "path"]
        yield from _sections(f"Libraries{shared}, by SHA-256", [header, *differing], same, cells)
    if not any(cell.process for cell in result.cells):
        yield from ("", "No libraries: no trial of this run finished.")


def _traced(cell: CellEvidence) -> float:
    return cell.trace.seconds / cell.trace.calls if cell.trace else 0


def _timed(cell: CellEvidence) -> float:
    return cell.typical("time") or 0


def op_lines(result: Result) -> Iterator[str]:
    def figures(cost: OpCost | None) -> list[str]:
        return [units.seconds(cost.self_seconds), dim(f"×{cost.count:,.6g}")] if cost else ["–", ""]

    def change(row: Row[OpCost]) -> str:
        before, after = (cost.self_seconds if cost else 0 for cost in row.values)
        return f"{'+' if after >= before else '-'}{units.seconds(abs(after - before))}"

    for shared, cells in _groups(result, lambda cell: cell.trace):
        rows = [["", *(text for name in _names(cells) for text in (name, "calls")), "change"]]
        for row in differences.op_rows(cells):
            rows.append(
                [
                    row.name,
                    *(text for cost in row.values for text in figures(cost)),
                    change(row) if len(cells) == 2 else "",
                ]
            )
        yield from (
            "",
            heading(f"Ops{shared}"),
            dim("  self time in one call of the workload, from one trial under torch's profiler"),
        )
        # A trace is not a timing: the profiler adds time of its own, and it saw one process.
        for label, seconds_of in (("the whole call, traced", _traced), ("the whole call, timed", _timed)):
            rows.append([dim(label), *(text for cell in cells for text in (units.seconds(seconds_of(cell)), "")), ""])
        yield from table(rows, right=range(1, len(rows[0]), 2), indent=2)
    untraced = [full_name(cell.cell) for cell in result.cells if not cell.trace]
    if len(untraced) == len(result.cells):
        yield from (
            "",
            "No ops: they are traced for workloads that use torch, after timing, unless measure.profile is false.",
        )
    elif untraced:
        yield from ("", f"No ops for {', '.join(untraced)}.")
