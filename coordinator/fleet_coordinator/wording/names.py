"""Names cells and series in messages."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, MEMORY_GROWTH, PEAK_RSS, SETUP, SeriesName
from fleet_proto.values import from_table


def value_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value) or "[]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _matrix_values(cell: Cell) -> list[str]:
    return [f"{key}={value_text(value)}" for key, value in from_table(cell.matrix).items()]


def matrix_name(cell: Cell) -> str:
    return " ".join(_matrix_values(cell))


def point_name(cell: Cell) -> str:
    """Names what a cell shares with those of other variants: its benchmark, and its point of the matrix."""
    return f"{cell.benchmark} {matrix_name(cell)}".strip()


def cell_name(cell: Cell) -> str:
    """Names a cell among those of its host, by its variant and its matrix point."""
    point = point_name(cell)
    return point if point and cell.variant == "default" else f"{cell.variant} {point}".strip()


def full_name(cell: Cell) -> str:
    host = f"{cell.run} {cell.host}".lstrip()
    return host if cell_name(cell) == "default" else f"{host}: {cell_name(cell)}"


def cell_path(cell: Cell) -> str:
    """Names a cell in the form that `fleet compare` accepts, such as `xeon/nightly/threads=2`."""
    return "/".join([cell.host, cell.variant, *_matrix_values(cell), *filter(None, [cell.benchmark])])


def contrasted(cells: Iterable[Cell]) -> list[str]:
    """Names each cell by only the parts in which these cells differ: run, host, variant or matrix point."""
    parts = [(cell.run, cell.host, cell.variant, cell.benchmark, matrix_name(cell)) for cell in cells]
    telling = [index for index in range(5) if len({part[index] for part in parts}) > 1] or [2]
    return [" ".join(filter(None, (part[index] for index in telling))) or part[2] for part in parts]


def table_name(fast: Cell, slow: Cell) -> str:
    """Says where in a spec to put a setting so that it applies to the slow cell and not to the fast one."""

    def key(name: str) -> str:
        return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)

    if fast.host != slow.host:
        return f"under [host.{key(slow.host)}]"
    if fast.variant != slow.variant:
        return f"under [variants.{key(slow.variant)}]"
    return f"in place of {matrix_name(slow)}"


def listed(items: Sequence[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def series_name(series: SeriesName) -> str:
    """Names a series inside a sentence."""
    plain = {FIRST_CALL: "the first call", SETUP: "set-up", PEAK_RSS: "peak memory", GPU_MEMORY: "GPU memory"}
    plain[MEMORY_GROWTH] = "the growth of memory"
    return f"the phase `{series.label}`" if series.is_phase else plain.get(series, series.label)
