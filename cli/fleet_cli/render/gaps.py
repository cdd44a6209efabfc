"""For each gap that a run shows, what differs between its two sides, in a few lines."""

from fleet_cli.render import units
from fleet_cli.render.text import dim, heading, table
from fleet_coordinator.analysis import differences
from fleet_coordinator.analysis.comparisons import Comparison
from fleet_coordinator.analysis.differences import Row
from fleet_coordinator.analysis.evidence import CellEvidence
from fleet_coordinator.analysis.names import cell_name, listed
from fleet_coordinator.analysis.result import Result

_MOST_GAPS = 3
_MOST_OPS = 3
_LONGEST_VALUE = 40


def gap_lines(result: Result) -> list[list[str]]:
    gaps = [comparison for comparison in result.primary if comparison.judgement.verdict in ("slower", "faster")]
    return [_block(comparison) for comparison in gaps[:_MOST_GAPS]]


def _block(comparison: Comparison) -> list[str]:
    cells = [comparison.baseline, comparison.candidate]
    observed = all(cell.process for cell in cells)
    found = {
        "packages": [_changes(differences.package_rows(cells), "absent")],
        "settings": [_changes(differences.setting_rows(cells), "unset")],
        "variables": [_changes(differences.variable_rows(cells), "unset")] if observed else [],
        "libraries": [_libraries(cells)] if observed else [],
        "ops": _ops(cells) if all(cell.trace for cell in cells) else [],
    }
    rows = [
        [dim("" if number else label), text]
        for label, texts in found.items()
        for number, text in enumerate(texts)
        if text
    ]
    before, after = (cell_name(cell.cell) for cell in cells)
    title = f"What differs from {before} to {after} on {cells[0].cell.host}"
    return [heading(title), *table(rows or [["nothing that fleet recorded"]], indent=2, header=False)]


def _changes(rows: list[Row[str]], absent: str) -> str:
    def shown(value: str | None) -> str:
        return (
            absent
            if value is None
            else (value or '""')
            if len(value) <= _LONGEST_VALUE
            else value[:_LONGEST_VALUE] + "…"
        )

    # A change of version says more than a package that one side lacks.
    changed = sorted((row for row in rows if row.differs), key=lambda row: None in row.values)
    return listed([f"{row.name} {' → '.join(map(shown, row.values))}" for row in changed], 4)


def _libraries(cells: list[CellEvidence]) -> str:
    rows = differences.library_rows(cells)
    parts = []
    for side, cell in enumerate(cells):
        own = [row.name for row in rows if row.values[1 - side] is None]
        parts += [f"only in {cell_name(cell.cell)}: {listed(own, 3)}"] if own else []
    changed = sum(row.differs and None not in row.values for row in rows)
    return "; ".join(parts + ([f"{changed} of {len(rows)} changed"] if changed else []))


def _ops(cells: list[CellEvidence]) -> list[str]:
    return [
        f"{row.name} {' → '.join(units.seconds(cost.self_seconds) if cost else 'absent' for cost in row.values)}"
        for row in differences.op_rows(cells)[:_MOST_OPS]
    ]
