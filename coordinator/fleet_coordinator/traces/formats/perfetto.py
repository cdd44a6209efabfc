"""Writes a recording in Chrome's trace format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import IO, Any

from fleet_coordinator.traces.events import Events, Recording

# Above any thread's number.
_FIRST_GPU_TRACK = 1_000_000


def write(recording: Recording, file: IO[str]) -> None:
    file.write('{"traceEvents": [')
    events = (event for pid, process in enumerate(recording.processes, 1) for event in _events(process, pid))
    for place, event in enumerate(events):
        file.write(f"{',' * bool(place)}\n{json.dumps(event)}")
    file.write("\n]}\n")


def _events(events: Events, pid: int) -> Iterator[dict[str, Any]]:
    names, ops, devices = list(events.names), [name for name, _, _ in events.sites], list(events.devices)
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"rank {pid - 1}"}}
    for category, spans, texts in (("cpu_op", events.ops, ops), ("cuda_runtime", events.calls, names)):
        for start, length, lane, what, tie in zip(spans.start, spans.length, spans.lane, spans.what, spans.correlation):  # noqa: B905
            place = {"pid": pid, "tid": lane + 1, "ts": start, "dur": length}
            yield {
                "ph": "X",
                "cat": category,
                "name": texts[what],
                **place,
                "args": {"correlation": tie} if tie >= 0 else {},
            }
    for start, end in (mark for marks in events.marks.values() for mark in marks):
        yield {
            "ph": "X",
            "cat": "user_annotation",
            "name": "step",
            "pid": pid,
            "tid": 0,
            "ts": start,
            "dur": end - start,
        }
    # The slices of one track must nest, so work that overlaps goes to a further one.
    tracks: list[tuple[str, int]] = []
    busy_until: list[float] = []
    for category, spans in (("kernel", events.kernels), ("gpu_memcpy", events.copies)):
        for n in sorted(range(len(spans)), key=spans.start.__getitem__):
            start, length, kind = spans.start[n], spans.length[n], (category, spans.lane[n])
            track = next((t for t, other in enumerate(tracks) if other == kind and busy_until[t] <= start), len(tracks))
            place = {"pid": pid, "tid": _FIRST_GPU_TRACK + track}
            if track == len(tracks):
                tracks.append(kind)
                busy_until.append(0)
                title = f"GPU {devices[kind[1]]} {'kernels' if category == 'kernel' else 'copies'}"
                yield {"ph": "M", "name": "thread_name", **place, "args": {"name": title}}
            busy_until[track] = start + length
            given = {"device": devices[kind[1]], "correlation": spans.correlation[n]}
            yield {
                "ph": "X",
                "cat": category,
                "name": names[spans.what[n]],
                **place,
                "ts": start,
                "dur": length,
                "args": given,
            }
