"""Turns the events of torch's old or new profiler into the calls and self time of each op."""

import bisect
import re
from collections import defaultdict
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from ..messages import Op

# Events that the profiler itself causes.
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
_BACKWARD = re.compile(r"\w+Backward\d*")
_ADDS = ("add", "aten::add", "aten::add_")
_MOST_ROWS = 2000

# Identifies a row: an op's name, shapes and dtypes, and the name of the outermost op that it ran under.
Key = Tuple[str, str, Tuple[str, ...], str]


class Event(NamedTuple):
    thread: int
    # In microseconds; under Kineto, since the epoch.
    start: float
    end: float
    name: str
    shapes: str
    dtypes: Tuple[str, ...]


def events_of(profile: Any) -> List[Event]:
    """Returns the sorted events. Kineto's raw events are preferred: they have dtypes, and are ten times cheaper."""
    results = getattr(profile, "kineto_results", None)
    events = _from_kineto(results.events()) if results else _from_old_profiler(profile.function_events)
    wanted = (event for event in events if event.end >= event.start and not event.name.startswith(_IGNORED))
    return list(name_accumulations(sorted(wanted, key=lambda event: (event.thread, event.start, -event.end))))


def name_accumulations(events: List[Event]) -> Iterator[Event]:
    """Renames each `add` by which autograd accumulates a gradient, after the backward function that produced it."""
    node: Optional[Event] = None
    # The end of the backward function, or of its latest `add`. Events before that time are nested in them.
    busy_until = 0.0
    for event in events:
        if _BACKWARD.fullmatch(event.name):
            node, busy_until = event, event.end
        elif node and (event.thread != node.thread or event.start >= busy_until):
            if event.thread == node.thread and event.name in _ADDS:
                event, busy_until = event._replace(name=event.name + " of gradients from " + node.name), event.end
            else:
                node = None
        yield event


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


def _nested(events: List[Event]) -> Iterator[Tuple[Event, Key, Optional[Key]]]:
    """Yields each event with its key, and with the key of the op that called it."""
    around: List[Tuple[Event, Key]] = []
    for event in events:
        while around and (around[-1][0].thread != event.thread or around[-1][0].end < event.end):
            around.pop()
        # An op that calls another overload of itself counts as one call.
        if not (around and around[-1][0].name == event.name):
            key = event.name, event.shapes, event.dtypes, around[0][0].name if around else event.name
            yield event, key, around[-1][1] if around else None
            around.append((event, key))


def find_kernels(events: List[Event], ran: List[Tuple[float, str]]) -> Dict[Key, List[str]]:
    """Assigns each oneDNN kernel to the innermost op that was running at the kernel's time."""
    ops = sorted(((event.start, event.end, key) for event, key, _ in _nested(events)), key=lambda op: op[0])
    starts = [start for start, _, _ in ops]
    kernels: Dict[Key, List[str]] = {}
    for moment, kernel in ran:
        latest = bisect.bisect(starts, moment)
        key = next((key for _, end, key in reversed(ops[max(0, latest - 200) : latest]) if end >= moment), None)
        if key and kernel not in kernels.setdefault(key, []):
            kernels[key].append(kernel)
    return kernels


def op_rows(events: List[Event], kernels: Dict[Key, List[str]]) -> List[Op]:
    """Adds up the events by op and shapes. After the _MOST_ROWS costliest rows, ops are merged across shapes."""
    counts: Dict[Key, int] = defaultdict(int)
    total_seconds: Dict[Key, float] = defaultdict(float)
    self_seconds: Dict[Key, float] = defaultdict(float)
    for event, key, caller in _nested(events):
        seconds = (event.end - event.start) / 1e6
        counts[key] += 1
        total_seconds[key] += seconds
        self_seconds[key] += seconds
        if caller:
            self_seconds[caller] -= seconds
    rows: Dict[Key, List[Key]] = defaultdict(list)
    for rank, key in enumerate(sorted(counts, key=lambda key: -self_seconds[key])):
        rows[key if rank < _MOST_ROWS else (key[0], "", key[2], key[3])].append(key)
    return [
        Op(
            name=name,
            shapes=shapes,
            dtypes=dtypes,
            within=within,
            kernels=kernels.get((name, shapes, dtypes, within), []),
            count=sum(counts[key] for key in keys),
            self_seconds=sum(max(0, self_seconds[key]) for key in keys),
            total_seconds=sum(total_seconds[key] for key in keys),
        )
        for (name, shapes, dtypes, within), keys in rows.items()
    ]
