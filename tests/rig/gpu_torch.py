"""Stands in for torch on two GPUs: work is queued and takes real time, and the profiler replays an H100's trace."""

import contextlib
import gzip
import json
import os
import sys
import time
from types import ModuleType, SimpleNamespace

# A call stands for a recording's three steps, at this part of their time.
SCALE = 1 / 8
_done_at, _recordings, _profiles, _pid = {}, {}, [], os.getpid()


def launch(recording, device=1):
    if recording not in _recordings:
        with gzip.open(recording) as file:
            events = [event for event in json.load(file)["traceEvents"] if "dur" in event and "args" in event]
        kernels = [event for event in events if event["cat"] == "kernel"]
        _recordings[recording] = events, sum(event["dur"] for event in kernels) * SCALE / 1e6
    cuda._initialized = True
    _done_at[device] = max(_done_at.get(device, 0), time.perf_counter()) + _recordings[recording][1]
    for profile in _profiles:
        profile.replay(_recordings[recording][0])


def _synchronize(device=0):
    while time.perf_counter() < _done_at.get(device, 0):
        pass


def _has_context(device):
    if cuda._is_in_bad_fork():
        raise RuntimeError("CUDA driver error: initialization error")
    return device == 0 or device in _done_at


def on_start():
    """The real profiler imports torch's compiler here."""


class _Profile:
    function_events = ()

    def __init__(self, activities=(), record_shapes=False):
        self.events, self.clock, self.is_on_gpu = [], 0, "CUDA" in activities

    def __enter__(self):
        on_start()
        if self.is_on_gpu:
            _profiles.append(self)
        return self

    def __exit__(self, *_):
        _profiles.clear()

    def replay(self, events):
        first, offset = min(event["ts"] for event in events), len(self.events) * 1000
        for event in events:
            tie = {key: event["args"][key] + offset for key in ("correlation", "External id") if key in event["args"]}
            times = {"ts": self.clock + (event["ts"] - first) * SCALE, "dur": event["dur"] * SCALE}
            self.events.append({**event, **times, "args": {**event["args"], **tie}})
        self.clock = max(event["ts"] + event["dur"] for event in self.events)

    def export_chrome_trace(self, path):
        with open(path, "w") as file:
            json.dump({"deviceProperties": [{"id": 0, "name": "NVIDIA H100"}], "traceEvents": self.events}, file)


@contextlib.contextmanager
def _record_function(name):
    (profile,) = _profiles
    began = profile.clock
    yield
    profile.events.append(
        {"ph": "X", "cat": "user_annotation", "name": name, "ts": began, "dur": profile.clock - began}
    )


cuda = sys.modules["torch.cuda"] = ModuleType("torch.cuda")
vars(cuda).update(_initialized=False, device_count=lambda: 3, current_device=lambda: 0, synchronize=_synchronize)
cuda.max_memory_allocated = lambda device: 1 << 30
cuda._is_in_bad_fork = lambda: os.getpid() != _pid
_C = SimpleNamespace(_cuda_hasPrimaryContext=_has_context)
_activities = SimpleNamespace(CPU="CPU", CUDA="CUDA")
profiler = SimpleNamespace(profile=_Profile, ProfilerActivity=_activities, record_function=_record_function)
backends = SimpleNamespace()
autograd = SimpleNamespace(profiler=profiler, _profiler_enabled=lambda: bool(_profiles))


def get_num_threads():
    return 1
