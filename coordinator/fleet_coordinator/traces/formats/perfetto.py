"""Writes a recording in Chrome's trace format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import IO, Any

from fleet_coordinator.traces.events import Events, Recording

# GPU tracks are written as threads, so their ids must not collide with those of real threads.
_FIRST_GPU_TRACK = 1_000_000


def write(recording: Recording, file: IO[str]) -> None:
    events = (event for pid, process in enumerate(recording.processes, 1) for event in _events(process, pid))
    file.write('{"traceEvents": [')
    for index, event in enumerate(events):
        file.write((",\n" if index else "\n") + json.dumps(event))
    file.write("\n]}\n")


def _events(events: Events, pid: int) -> Iterator[dict[str, Any]]:
    def span(category: str, name: str, track: int, start: float, length: float, **args: Any) -> dict[str, Any]:
        times = {"ts": start, "dur": length}
        return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": track, **times, "args": args}

    names, ops, devices = list(events.names), [name for name, _, _ in events.signatures], list(events.devices)
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"rank {pid - 1}"}}
    for category, spans, texts in (("cpu_op", events.ops, ops), ("cuda_runtime", events.calls, names)):
        for n, correlation in enumerate(spans.correlation):
            args = {"correlation": correlation} if correlation >= 0 else {}
            yield span(category, texts[spans.label[n]], spans.lane[n] + 1, spans.start[n], spans.length[n], **args)
    for start, end in (mark for marks in events.marks.values() for mark in marks):
        yield span("user_annotation", "step", 0, start, end - start)
    # Perfetto needs the spans of one track to nest, so work that overlaps goes to an additional track.
    tracks: list[tuple[str, int]] = []
    busy_until: list[float] = []
    for category, spans in (("kernel", events.kernels), ("gpu_memcpy", events.copies)):
        for n in sorted(range(len(spans)), key=spans.start.__getitem__):
            start, length, kind = spans.start[n], spans.length[n], (category, spans.lane[n])
            track = next((t for t, other in enumerate(tracks) if other == kind and busy_until[t] <= start), len(tracks))
            thread = _FIRST_GPU_TRACK + track
            if track == len(tracks):
                tracks.append(kind)
                busy_until.append(0)
                title = f"GPU {devices[kind[1]]} {'kernels' if category == 'kernel' else 'copies'}"
                yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": thread, "args": {"name": title}}
            busy_until[track] = start + length
            ids = {"device": devices[kind[1]], "correlation": spans.correlation[n]}
            yield span(category, names[spans.label[n]], thread, start, length, **ids)
