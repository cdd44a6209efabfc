"""Costs that belong to no code of the workload's. They overlap where one thread spins on another's CPU."""

import re

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot
from fleet_coordinator.analysis.hotspots.native import Native, NativeTime

_SPINNING = re.compile(r"blas_thread_server|exec_blas(_async_wait)?$|sched_yield|pthread_spin|spin_?wait", re.I)
_INPUT_OUTPUT = re.compile(r"p?(read|write)v?(64|2)?|f(data)?sync|(open|newfstat)at|statx|close|send\w*|recv\w*")
# Where the kernel cannot be sampled, its time counts as faults as far as they could account for it at this price.
_MOST_SECONDS_A_FAULT = 10e-6
# The counters vary by this part of a call from trial to trial.
_NOISE = 0.02


def is_spinning(time: NativeTime) -> bool:
    """An OpenMP runtime does next to nothing but wait."""
    if time.kernel_entry:
        return time.kernel_entry == "sched_yield"
    return time.library.identity.role == "openmp" or bool(_SPINNING.search(time.symbol))


def asleep(side: Side) -> dict[str, float]:
    """The seconds of a call in which no thread ran or could, by what the calling thread was waiting for."""
    load, states = side.load, {state: count for state, count in side.profile.states.items() if state != "running"}
    idle = side.seconds * max(0, 1 - load.cpu - load.queued - load.stolen) if load.timed_seconds else 0
    # Where the thread was hardly ever found asleep, the counters' remainder is their own error.
    total = max(sum(states.values()), 0.05 * side.profile.states.get("running", 0))
    return {state: idle * count / total for state, count in states.items()}


def _costs(side: Side, times: list[NativeTime]) -> dict[str, float]:
    load, waits = side.load, asleep(side)
    in_kernel: dict[str, float] = {}
    for time in times:
        entry = "io" if _INPUT_OUTPUT.fullmatch(time.kernel_entry) else time.kernel_entry
        in_kernel[entry] = in_kernel.get(entry, 0) + time.seconds
    faults = min(load.system, load.faults_a_second * _MOST_SECONDS_A_FAULT) / max(1, load.cpu) * side.seconds
    # A quota's pauses show as waiting for a CPU, or on some kernels as nothing at all.
    throttled = min(load.throttled, max(load.queued, 1 - load.cpu))
    return {
        "page faults": in_kernel.get("page fault", 0) if times and side.profile.sees_kernel else faults,
        "cpu wait": side.seconds * max(0, load.queued - throttled),
        "throttling": side.seconds * throttled,
        "spinning": sum(time.seconds for time in times if is_spinning(time)),
        "lock wait": waits.get("lock", 0) + in_kernel.get("futex", 0),
        "io": waits.get("io", 0) + in_kernel.get("io", 0),
        "start-up": side.startup_seconds,
    }


def system_hotspots(fast: Side, slow: Side, native: Native) -> list[Hotspot]:
    before, after = _costs(fast, native.fast), _costs(slow, native.slow)
    return [
        Hotspot("system", name, (seconds - before[name]) / gap_seconds(fast, slow), Cost(before[name]), Cost(seconds))
        for name, seconds in after.items()
        if seconds - before[name] > _NOISE * slow.seconds + 0.1 * before[name]
    ]
