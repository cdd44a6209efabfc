"""From the events of any of torch's profilers to each op's calls and self time."""

import bisect
from typing import Any, Dict, Iterator, List, NamedTuple, Sequence, Tuple

# The profiler's own doings.
_IGNORED = ("[memory]", "[OutOfMemory]", "profiler::", "aten::is_leaf", "aten::output_nr", "aten::_version")
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "long int": "int64",
    "long": "int64",
    "int": "int32",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}
_NO_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList")


class Event(NamedTuple):
    thread: int
    # In microseconds; under Kineto, since the epoch.
    start: float
    end: float
    name: str
    shapes: str
    dtypes: Tuple[str, ...]


def events_of(profile: Any) -> List[Event]:
    """Kineto's own events have dtypes, and cost a tenth of the objects that torch would build from them."""
    results = getattr(profile, "kineto_results", None)
    events = _from_kineto(results.events()) if results else _from_old_profiler(profile.function_events)
    wanted = (event for event in events if event.end >= event.start and not event.name.startswith(_IGNORED))
    return sorted(wanted, key=lambda event: (event.thread, event.start, -event.end))


def _shapes(shapes: Any) -> str:
    return str([shape for shape in shapes or [] if shape])


def _from_kineto(events: Sequence[Any]) -> Iterator[Event]:
    for event in events:
        if event.device_type().name == "CPU":
            if hasattr(event, "start_ns"):
                start, length = event.start_ns() / 1e3, event.duration_ns() / 1e3
            else:
                start, length = event.start_us(), event.duration_us()
            dtypes = event.dtypes() if hasattr(event, "dtypes") else []
            named = {_DTYPES.get(dtype, dtype.replace("c10::", "")) for dtype in dtypes if dtype not in _NO_TENSORS}
            shapes = _shapes(event.shapes())
            yield Event(event.start_thread_id(), start, start + length, event.name(), shapes, tuple(sorted(named)))


def _from_old_profiler(events: Sequence[Any]) -> Iterator[Event]:
    for event in events:
        span = getattr(event, "time_range", None) or event.cpu_interval
        yield Event(event.thread, span.start, span.end, event.name, _shapes(getattr(event, "input_shapes", None)), ())


class Totals:
    def __init__(self) -> None:
        self._ops: Dict[Any, Dict[str, Any]] = {}
        self._kernels: Dict[Any, List[str]] = {}

    def add(self, events: List[Event]) -> None:
        around: List[Tuple[Event, Dict[str, Any]]] = []
        for event in events:
            while around and (around[-1][0].thread != event.thread or around[-1][0].end < event.end):
                around.pop()
            # An op that only hands over to another overload of itself was called once.
            if around and around[-1][0].name == event.name:
                continue
            seconds = (event.end - event.start) / 1e6
            op = self._ops.setdefault(event[3:], {"count": 0, "self_seconds": 0.0, "total_seconds": 0.0})
            op["count"] += 1
            op["self_seconds"] += seconds
            op["total_seconds"] += seconds
            if around:
                around[-1][1]["self_seconds"] -= seconds
            around.append((event, op))

    def note_kernels(self, events: List[Event], kernels: List[Tuple[float, str]]) -> None:
        """Gives each kernel to the innermost op that was running at its moment."""
        by_start = sorted(events, key=lambda event: event.start)
        starts = [event.start for event in by_start]
        for moment, kernel in kernels:
            latest = bisect.bisect(starts, moment)
            event = next((e for e in reversed(by_start[max(0, latest - 200) : latest]) if e.end >= moment), None)
            if event and kernel not in self._kernels.setdefault(event[3:], []):
                self._kernels[event[3:]].append(kernel)

    def rows(self, most: int) -> List[Dict[str, Any]]:
        """Beyond the `most` costliest, an op's shapes are given up, and its figures are kept."""
        rows: Dict[Any, Dict[str, Any]] = {}
        for place, (key, op) in enumerate(sorted(self._ops.items(), key=lambda item: -item[1]["self_seconds"])):
            name, shapes, dtypes = key if place < most else (key[0], "", key[2])
            row = rows.setdefault(
                (name, shapes, dtypes),
                dict(dict.fromkeys(op, 0), name=name, shapes=shapes, dtypes=dtypes, kernels=self._kernels.get(key, [])),
            )
            for figure, value in op.items():
                row[figure] += max(0, value)
        return list(rows.values())
