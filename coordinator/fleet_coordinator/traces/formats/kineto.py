"""The JSON of PyTorch's profiler, as it has been since 2021."""

from typing import IO, Any

import msgspec

from fleet_coordinator.traces.events import Events, Recording
from fleet_coordinator.traces.formats.chrome_json import EventStream
from fleet_proto.protocol import CALL_MARK

SOURCE = "Kineto"
_OPS = frozenset({"cpu_op", "Operator", "operator"})
_CALLS = frozenset({"cuda_runtime", "cuda_driver", "Runtime", "runtime"})
_KERNELS = frozenset({"kernel", "Kernel"})
_COPIES = frozenset({"gpu_memcpy", "gpu_memset", "Memcpy", "Memset"})
_HIP_VERSIONS = {"hip_driver_version": "HIP driver", "hip_runtime_version": "HIP runtime"}
_VERSIONS = {"cuda_driver_version": "CUDA driver", "cuda_runtime_version": "CUDA runtime"}
# Older releases file ranges under the ops.
_MARKING = "ProfilerStep#", CALL_MARK
# Collectives on the CPU are filed as ranges.
_COLLECTIVES = "gloo:", "mpi:"
_NOTHING = msgspec.Raw(b"")
_LARGEST = 1 << 62


class _Arguments(msgspec.Struct, gc=False):
    correlation: int = -1
    external: int = msgspec.field(default=-1, name="External id")
    old_external: int = msgspec.field(default=-1, name="external id")
    device: int | str | None = None
    shapes: msgspec.Raw = msgspec.field(default=_NOTHING, name="Input Dims")
    old_shapes: msgspec.Raw = msgspec.field(default=_NOTHING, name="Input dims")
    dtypes: msgspec.Raw = msgspec.field(default=_NOTHING, name="Input type")


_NO_ARGUMENTS = _Arguments()


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float | None = None
    dur: float | None = None
    args: _Arguments | None = None


def read(stream: IO[bytes]) -> Recording:
    events, source = Events(), EventStream(stream, _Event)
    damaged = sum(_add(events, batch) for batch in source) + source.damaged
    recording = Recording(SOURCE, [events])
    events.is_cut = not source.is_whole
    if events.is_cut:
        recording.flaws.append("is truncated, so only its start was read")
    if damaged:
        recording.flaws.append(f"has damaged events, of which {damaged:,} were left out")
    _describe(recording, source.metadata)
    return recording


def _add(events: Events, batch: list[_Event]) -> int:
    """Returns how many had impossible figures."""
    names, threads, damaged = events.names, events.threads, 0
    for event in batch:
        if event.ph != "X":
            continue
        category, start, length, given = event.cat, event.ts, event.dur, event.args or _NO_ARGUMENTS
        correlation, external = given.correlation, max(given.external, given.old_external)
        if start is None or length is None or not (abs(start) + abs(length) + abs(correlation) + external < _LARGEST):
            damaged += 1
        elif category in _OPS or (category == "user_annotation" and event.name.startswith(_COLLECTIVES)):
            if not (event.name.startswith(_MARKING) and events.mark(event.name, start, length)):
                site = events.site(event.name, bytes(given.shapes) or bytes(given.old_shapes), bytes(given.dtypes))
                events.ops.add(start, length, threads[str(event.tid)], site, -1, max(-1, external))
        elif category in _CALLS:
            events.calls.add(start, length, threads[str(event.tid)], names[event.name], correlation, max(-1, external))
        elif category in _KERNELS or category in _COPIES:
            device = events.devices[str(event.pid if given.device is None else given.device)]
            spans = events.kernels if category in _KERNELS else events.copies
            spans.add(start, max(0, length), device, names[event.name], correlation, max(-1, external))
        elif category == "user_annotation":
            events.range(event.name, start, length)
    return damaged


def _describe(recording: Recording, metadata: dict[str, Any]) -> None:
    (events,) = recording.processes
    devices = metadata.get("deviceProperties") or metadata.get("computeProperties")
    for place, device in enumerate(devices if isinstance(devices, list) else []):
        if isinstance(device, dict) and isinstance(device.get("name"), str):
            events.gpus[str(device.get("id", place))] = device["name"]
    # On AMD's GPUs, kernels count devices in another way than that list does.
    if len(models := set(events.gpus.values())) == 1:
        events.gpus |= dict.fromkeys(events.devices, *models)
    for key, name in _HIP_VERSIONS.items():
        if isinstance(number := metadata.get(key), int) and number > 0:
            recording.facts[name] = f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}"
    distributed = metadata.get("distributedInfo")
    if isinstance(distributed, dict):
        events.rank = distributed["rank"] if isinstance(distributed.get("rank"), int) else None
        # Where Kineto writes this part itself, and not torch, it has no version to give.
        if isinstance(nccl := distributed.get("nccl_version"), str) and nccl not in ("", "unknown"):
            recording.facts[
                "RCCL" if "roctracer_version" in metadata or "hip_runtime_version" in metadata else "NCCL"
            ] = nccl
    for key, name in _VERSIONS.items():
        if isinstance(number := metadata.get(key), int) and number > 0:
            recording.facts[name] = f"{number // 1000}.{number % 1000 // 10}"
