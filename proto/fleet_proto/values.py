"""Converts between plain Python values, as read from TOML, and the Table and Value messages."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from fleet_proto.schema.agent_pb2 import Table, Value


class NumberText(str):
    """A secret that is an integer, held as text so that it can be masked. `map_texts` turns it back into an int."""


def to_table(values: Mapping[str, Any]) -> Table:
    return Table(entries=[Table.Entry(key=key, value=_to_value(value)) for key, value in values.items()])


def from_table(table: Table) -> dict[str, Any]:
    return {entry.key: _from_value(entry.value) for entry in table.entries}


def _to_value(value: Any) -> Value:
    if isinstance(value, bool):
        return Value(boolean=value)
    if isinstance(value, int):
        return Value(integer=value)
    if isinstance(value, float):
        return Value(real=float(value))
    if isinstance(value, str):
        return Value(text=value)
    if isinstance(value, dict):
        return Value(table=to_table(value))
    return Value(array=Value.Array(items=[_to_value(item) for item in value]))


def _from_value(value: Value) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "array":
        return [_from_value(item) for item in value.array.items]
    if kind == "table":
        return from_table(value.table)
    return getattr(value, kind) if kind else None


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a copy of nested dicts and lists, with `change` applied to every string value."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    changed = change(value) if isinstance(value, str) else value
    return int(changed) if isinstance(changed, NumberText) else changed
