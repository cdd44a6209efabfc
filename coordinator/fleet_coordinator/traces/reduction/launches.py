"""Ties each kernel to the call that launched it, and to the op that made that call."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_coordinator.traces.events import Events, Spans
from fleet_coordinator.traces.trace import Shapes

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

_DTYPES = {"float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}


class Columns:
    """Spans as arrays, without a copy."""

    def __init__(self, spans: Spans) -> None:
        self.start: Floats = np.asarray(spans.start)
        self.length: Floats = np.asarray(spans.length)
        self.lane: Integers = np.asarray(spans.lane)
        self.what: Integers = np.asarray(spans.what)
        self.correlation: Integers = np.asarray(spans.correlation)
        self.external: Integers = np.asarray(spans.external)

    @property
    def end(self) -> Floats:
        return self.start + self.length


@dataclass(frozen=True)
class Launches:
    """For each kernel, places among the calls and the ops; -1 for none."""

    call: Integers
    op: Integers
    outermost: Integers
    # For each call.
    op_of_call: Integers


def look_up(keys: Integers, wanted: Integers) -> Integers:
    """The place of each wanted key among the keys. A negative one is never found."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    places = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    return np.where((keys[places] == wanted) & (wanted >= 0), places, -1)


def taken(values: NDArray[Any], places: Integers, otherwise: Any = -1) -> NDArray[Any]:
    return np.where(places >= 0, values[places] if len(values) else otherwise, otherwise)


def find_launches(events: Events) -> Launches:
    """By nesting, since in some releases a kernel's `External id` only repeats its correlation."""
    ops, calls, kernels = Columns(events.ops), Columns(events.calls), Columns(events.kernels)
    call = look_up(calls.correlation, kernels.correlation)
    inner, outer = _enclosing(ops, calls)
    op, outermost = taken(inner, call), taken(outer, call)
    external = np.where(kernels.external >= 0, kernels.external, taken(calls.external, call))
    named = look_up(ops.external, np.where((external == kernels.correlation) | (external == 0), -1, external))
    return Launches(call, np.where(op < 0, named, op), np.where(op < 0, named, outermost), inner)


def _enclosing(ops: Columns, calls: Columns) -> tuple[Integers, Integers]:
    """For each call, the innermost and the outermost op that its thread was in."""
    inner, outer = np.full(len(calls.start), -1, np.int32), np.full(len(calls.start), -1, np.int32)
    # A call is a moment, which follows the ops that start with it. Clocks of whole microseconds make many do that.
    middles = calls.start + np.minimum(calls.length / 2, 0.5)
    for thread in np.intersect1d(ops.lane, calls.lane):
        own, asked = np.flatnonzero(ops.lane == thread), np.flatnonzero(calls.lane == thread)
        own = own[np.lexsort((-ops.length[own], ops.start[own]))]
        asked = asked[np.argsort(middles[asked], kind="stable")]
        starts, ends, places = (ops.start[own]).data, (ops.start[own] + ops.length[own]).data, own.data
        around: list[int] = []
        following = 0
        for place, moment in zip(asked.data, middles[asked].data, strict=True):
            while following < len(places) and starts[following] <= moment:
                if ends[following] >= moment:
                    while around and ends[around[-1]] < moment:
                        around.pop()
                    around.append(following)
                following += 1
            while around and ends[around[-1]] < moment:
                around.pop()
            if around:
                inner[place], outer[place] = places[around[-1]], places[around[0]]
    return inner, outer


def read_shapes(text: bytes) -> Shapes:
    """Of the tensors that have any. A list of tensors gives its first few."""

    def tensors(value: Any, depth: int = 0) -> list[tuple[int, ...]]:
        if not isinstance(value, list) or not value or depth > 2:
            return []
        if all(type(size) is int and 0 <= size < 1 << 62 for size in value):
            return [tuple(value)] if depth else []
        return [shape for item in value[: 4 if depth else 16] for shape in tensors(item, depth + 1)]

    return tuple(tensors(_parsed(text)))


def read_dtypes(text: bytes) -> tuple[str, ...]:
    """The floating-point ones, each once."""
    found = _parsed(text)
    names = [name for name in found if isinstance(name, str)] if isinstance(found, list) else []
    return tuple(dict.fromkeys(_DTYPES.get(n) or n[5:].lower() for n in names if n in _DTYPES or "::Float8" in n))


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text or b"[]")
    except (ValueError, RecursionError):
        return []
