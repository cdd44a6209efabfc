"""How cells are named in messages."""

import json
import re
from collections.abc import Iterable
from typing import Any

from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, PEAK_RSS, SETUP, SeriesName
from fleet_proto.values import from_table


def value_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value) or "[]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def point_name(cell: Cell) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in from_table(cell.matrix).items())


def cell_name(cell: Cell) -> str:
    """Its name on its host."""
    point = point_name(cell)
    return point if point and cell.variant == "default" else f"{cell.variant} {point}".strip()


def full_name(cell: Cell) -> str:
    host = f"{cell.run} {cell.host}".lstrip()
    return host if cell_name(cell) == "default" else f"{host}: {cell_name(cell)}"


def cell_path(cell: Cell) -> str:
    """As `fleet compare` takes it."""
    return "/".join(
        [cell.host, cell.variant, *(f"{key}={value_text(value)}" for key, value in from_table(cell.matrix).items())]
    )


def contrasted(cells: Iterable[Cell]) -> list[str]:
    """Each cell named by only what tells it from the others."""
    parts = [(cell.run, cell.host, cell.variant, point_name(cell)) for cell in cells]
    telling = [index for index in range(4) if len({part[index] for part in parts}) > 1] or [2]
    return [" ".join(filter(None, (part[index] for index in telling))) or part[2] for part in parts]


def table_name(fast: Cell, slow: Cell) -> str:
    """Where in a spec a setting reaches the slow cell and not the fast one."""

    def key(name: str) -> str:
        return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)

    if fast.host != slow.host:
        return f"under [host.{key(slow.host)}]"
    return (
        f"under [variants.{key(slow.variant)}]" if fast.variant != slow.variant else f"in place of {point_name(slow)}"
    )


def listed(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def series_name(series: SeriesName) -> str:
    """Name a series inside a sentence."""
    plain = {FIRST_CALL: "the first call", SETUP: "set-up", PEAK_RSS: "peak memory", GPU_MEMORY: "GPU memory"}
    return f"the phase `{series.label}`" if series.is_phase else plain.get(series, series.label)
