"""Cells side by side: their settings, packages, libraries and ops, with the differences first."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fleet_coordinator.analysis.evidence import CellEvidence
from fleet_coordinator.analysis.names import value_text
from fleet_proto.evidence_pb2 import Library
from fleet_proto.records_pb2 import Package
from fleet_proto.values import from_table

T = TypeVar("T")


@dataclass(frozen=True)
class Row(Generic[T]):
    name: str
    # One for each cell; None where it lacks the thing.
    values: list[T | None]
    differs: bool


@dataclass(frozen=True)
class OpCost:
    """For one call of the workload."""

    self_seconds: float
    count: float


def _rows(sides: Sequence[dict[str, T]], identity: Callable[[T], object] = lambda value: value) -> list[Row[T]]:
    rows = []
    for name in sorted({name for side in sides for name in side}):
        values = [side.get(name) for side in sides]
        rows.append(Row(name, values, len({None if value is None else identity(value) for value in values}) > 1))
    return sorted(rows, key=lambda row: not row.differs)


def flat_settings(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in table.items():
        flat |= (
            flat_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value_text(value)}
        )
    return flat


def setting_rows(cells: Sequence[CellEvidence]) -> list[Row[str]]:
    """Those that the packages and the variables do not already show."""
    shown_elsewhere = ("wheel", "requirements", "env", "unset", "pass_env")
    tables = (from_table(cell.cell.settings) for cell in cells)
    return _rows(
        [flat_settings({key: value for key, value in table.items() if key not in shown_elsewhere}) for table in tables]
    )


def package_rows(cells: Sequence[CellEvidence]) -> list[Row[str]]:
    """Two builds of one version are told apart by their hashes."""
    builds: dict[tuple[str, str], set[str]] = {}
    for package in (package for cell in cells for package in cell.cell.lock.packages):
        builds.setdefault((package.name, package.version), set()).add(package.wheel.sha256)

    def version(package: Package) -> str:
        if package.inherited:
            return f"{package.version} (inherited)"
        several = len(builds[package.name, package.version]) > 1
        return f"{package.version} ({package.wheel.sha256[:8]})" if several else package.version

    return _rows(
        [
            {"python": cell.cell.recipe.environment.python.version}
            | {p.name: version(p) for p in cell.cell.lock.packages}
            for cell in cells
        ]
    )


def variable_rows(cells: Sequence[CellEvidence]) -> list[Row[str]]:
    return _rows([dict(cell.process.variables) if cell.process else {} for cell in cells])


def library_name(path: str) -> str:
    """A file's name without what changes from one build to the next: its hash, ABI tag and version."""
    name = re.sub(r"(\.(cpython-[^.]+|abi3))?\.so(\.[\w.]+)?( \(deleted\))?$", "", path.rpartition("/")[2])
    return re.sub(r"(-r\d+)?-[0-9a-f]{8}\b.*|-\d+(\.\d+)+$", "", name)


def short_path(path: str) -> str:
    return re.sub(r"^.*/envs/[0-9a-f]+/lib/python[\d.]+/site-packages/", "", path)


def library_rows(cells: Sequence[CellEvidence]) -> list[Row[Library]]:
    def named(cell: CellEvidence) -> dict[str, Library]:
        libraries: dict[str, Library] = {}
        for library in cell.process.libraries if cell.process else []:
            name = library_name(library.path)
            # A second copy, such as another wheel's OpenBLAS, gets a row of its own.
            copies = (name if copy == 1 else f"{name} #{copy}" for copy in range(1, len(libraries) + 2))
            libraries[next(copy for copy in copies if copy not in libraries)] = library
        return libraries

    rows = _rows([named(cell) for cell in cells], lambda library: library.sha256 or library.path)
    # Shared libraries before a package's many extension modules, and those that one side lacks before all.
    return sorted(rows, key=lambda row: (not row.differs, not row.name.startswith("lib"), None not in row.values))


def op_costs(cell: CellEvidence) -> dict[str, OpCost]:
    """By the op's name, summed over its shapes."""
    totals: dict[str, OpCost] = {}
    if cell.trace:
        for op in cell.trace.ops:
            # The profiler numbers compiled graphs and names them by hash, differently in each environment.
            name = re.sub(r"(CompiledFxGraph) \w+", r"\1", op.name)
            total = totals.get(name, OpCost(0, 0))
            totals[name] = OpCost(total.self_seconds + op.self_seconds, total.count + op.count)
        totals = {
            name: OpCost(t.self_seconds / cell.trace.calls, t.count / cell.trace.calls) for name, t in totals.items()
        }
    return totals


def op_rows(cells: Sequence[CellEvidence]) -> list[Row[OpCost]]:
    """The largest difference in self time first, or for one cell, the largest self time."""

    def weight(row: Row[OpCost]) -> float:
        seconds = [cost.self_seconds if cost else 0 for cost in row.values]
        return max(seconds) - (min(seconds) if len(seconds) > 1 else 0)

    return sorted(_rows([op_costs(cell) for cell in cells]), key=weight, reverse=True)
