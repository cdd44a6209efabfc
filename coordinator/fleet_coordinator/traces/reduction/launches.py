"""Links each kernel to the CUDA call that launched it, and to the op that made that call."""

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
    """A NumPy view of Spans, which copies nothing."""

    def __init__(self, spans: Spans) -> None:
        self.start: Floats = np.asarray(spans.start)
        self.length: Floats = np.asarray(spans.length)
        self.lane: Integers = np.asarray(spans.lane)
        self.label: Integers = np.asarray(spans.label)
        self.correlation: Integers = np.asarray(spans.correlation)
        self.external: Integers = np.asarray(spans.external)

    @property
    def end(self) -> Floats:
        return self.start + self.length


@dataclass(frozen=True)
class Launches:
    """For each kernel, the index of its launch call, of its innermost op and of its outermost op; -1 for none."""

    call: Integers
    op: Integers
    outermost: Integers
    # For each CUDA call, the index of its innermost op.
    op_of_call: Integers


def _indices_of(keys: Integers, wanted: Integers) -> Integers:
    """Returns the index in `keys` of each wanted key, or -1 if the key is absent or negative."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    indices = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    return np.where((keys[indices] == wanted) & (wanted >= 0), indices, -1)


def take_or(values: NDArray[Any], indices: Integers, otherwise: Any = -1) -> NDArray[Any]:
    """Returns values[indices], with `otherwise` wherever an index is -1."""
    return np.where(indices >= 0, values[indices] if len(values) else otherwise, otherwise)


def find_launches(events: Events) -> Launches:
    """Finds ops by nesting in time. `External id` is only a fallback, as some releases set it to the correlation id."""
    ops, calls, kernels = Columns(events.ops), Columns(events.calls), Columns(events.kernels)
    call = _indices_of(calls.correlation, kernels.correlation)
    inner, outer = _enclosing(ops, calls)
    op, outermost = take_or(inner, call), take_or(outer, call)
    external = np.where(kernels.external >= 0, kernels.external, take_or(calls.external, call))
    named = _indices_of(ops.external, np.where((external == kernels.correlation) | (external == 0), -1, external))
    return Launches(call, np.where(op < 0, named, op), np.where(op < 0, named, outermost), inner)


def _enclosing(ops: Columns, calls: Columns) -> tuple[Integers, Integers]:
    """Returns, for each CUDA call, the innermost and the outermost op that the calling thread was in."""
    inner, outer = np.full(len(calls.start), -1, np.int32), np.full(len(calls.start), -1, np.int32)
    # Times rounded to microseconds make many calls start together with their op, so look just after a call's start.
    moments = calls.start + np.minimum(calls.length / 2, 0.5)
    for thread in np.intersect1d(ops.lane, calls.lane):
        thread_ops, thread_calls = np.flatnonzero(ops.lane == thread), np.flatnonzero(calls.lane == thread)
        thread_ops = thread_ops[np.lexsort((-ops.length[thread_ops], ops.start[thread_ops]))]
        thread_calls = thread_calls[np.argsort(moments[thread_calls], kind="stable")]
        begins, lengths = ops.start[thread_ops], ops.length[thread_ops]
        starts, ends, indices = begins.data, (begins + lengths).data, thread_ops.data
        stack: list[int] = []
        following = 0
        for index, moment in zip(thread_calls.data, moments[thread_calls].data, strict=True):
            while following < len(indices) and starts[following] <= moment:
                if ends[following] >= moment:
                    while stack and ends[stack[-1]] < moment:
                        stack.pop()
                    stack.append(following)
                following += 1
            while stack and ends[stack[-1]] < moment:
                stack.pop()
            if stack:
                inner[index], outer[index] = indices[stack[-1]], indices[stack[0]]
    return inner, outer


def read_shapes(text: bytes) -> Shapes:
    """Parses the shapes of an op's tensor inputs. Of an input that is a list of tensors, only the first few count."""

    def tensors(value: Any, depth: int = 0) -> list[tuple[int, ...]]:
        if not isinstance(value, list) or not value or depth > 2:
            return []
        if all(type(size) is int and 0 <= size < 1 << 62 for size in value):
            return [tuple(value)] if depth else []
        return [shape for item in value[: 4 if depth else 16] for shape in tensors(item, depth + 1)]

    return tuple(tensors(_parsed(text)))


def read_dtypes(text: bytes) -> tuple[str, ...]:
    """Parses the distinct floating-point dtypes of an op's inputs."""
    found = _parsed(text)
    names = [name for name in found if isinstance(name, str)] if isinstance(found, list) else []
    return tuple(dict.fromkeys(_DTYPES.get(n) or n[5:].lower() for n in names if n in _DTYPES or "::Float8" in n))


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text or b"[]")
    except (ValueError, RecursionError):
        return []
