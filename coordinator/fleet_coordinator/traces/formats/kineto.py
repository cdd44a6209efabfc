"""Reads the JSON that PyTorch's profiler, Kineto, has written since 2021."""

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
_CUDA_VERSIONS = {"cuda_driver_version": "CUDA driver", "cuda_runtime_version": "CUDA runtime"}
# Older releases give these step marks the category of ops.
_STEP_MARKS = "ProfilerStep#", CALL_MARK
# Collectives on the CPU have the category of annotations, but are ops.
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
    events.is_truncated = not source.is_whole
    if events.is_truncated:
        recording.flaws.append("is truncated, so only its start was read")
    if damaged:
        recording.flaws.append(f"has damaged events, of which {damaged:,} were left out")
    _add_facts(recording, source.metadata)
    return recording


def _add(events: Events, batch: list[_Event]) -> int:
    """Adds a batch to `events`, and returns how many events were skipped for impossible times or ids."""
    names, threads, damaged = events.names, events.threads, 0
    for event in batch:
        if event.ph != "X":
            continue
        category, start, length, args = event.cat, event.ts, event.dur, event.args or _NO_ARGUMENTS
        correlation, external = args.correlation, max(args.external, args.old_external)
        if start is None or length is None or not (abs(start) + abs(length) + abs(correlation) + external < _LARGEST):
            damaged += 1
        elif category in _OPS or (category == "user_annotation" and event.name.startswith(_COLLECTIVES)):
            if not (event.name.startswith(_STEP_MARKS) and events.add_mark(event.name, start, length)):
                shapes = bytes(args.shapes) or bytes(args.old_shapes)
                label = events.signature_id(event.name, shapes, bytes(args.dtypes))
                events.ops.add(start, length, threads[str(event.tid)], label, -1, max(-1, external))
        elif category in _CALLS:
            events.calls.add(start, length, threads[str(event.tid)], names[event.name], correlation, max(-1, external))
        elif category in _KERNELS or category in _COPIES:
            device = events.devices[str(event.pid if args.device is None else args.device)]
            spans = events.kernels if category in _KERNELS else events.copies
            spans.add(start, max(0, length), device, names[event.name], correlation, max(-1, external))
        elif category == "user_annotation":
            events.add_range(event.name, start, length)
    return damaged


def _add_facts(recording: Recording, metadata: dict[str, Any]) -> None:
    (events,) = recording.processes
    devices = metadata.get("deviceProperties") or metadata.get("computeProperties")
    for index, device in enumerate(devices if isinstance(devices, list) else []):
        if isinstance(device, dict) and isinstance(device.get("name"), str):
            events.gpus[str(device.get("id", index))] = device["name"]
    # On AMD GPUs, the kernels' device numbers do not match those of the list of devices.
    if len(models := set(events.gpus.values())) == 1:
        events.gpus |= dict.fromkeys(events.devices, *models)
    for key, name in _HIP_VERSIONS.items():
        if isinstance(number := metadata.get(key), int) and number > 0:
            recording.facts[name] = f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}"
    distributed = metadata.get("distributedInfo")
    if isinstance(distributed, dict):
        events.rank = distributed["rank"] if isinstance(distributed.get("rank"), int) else None
        # The version is "unknown" when Kineto, and not torch, wrote distributedInfo.
        if isinstance(version := distributed.get("nccl_version"), str) and version not in ("", "unknown"):
            is_amd = "roctracer_version" in metadata or "hip_runtime_version" in metadata
            recording.facts["RCCL" if is_amd else "NCCL"] = version
    for key, name in _CUDA_VERSIONS.items():
        if isinstance(number := metadata.get(key), int) and number > 0:
            recording.facts[name] = f"{number // 1000}.{number % 1000 // 10}"
