"""Hotspots in system costs, such as page faults. Costs can overlap, as spinning and waiting for a CPU do."""

import re
from typing import Literal

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, totals
from fleet_coordinator.analysis.hotspots.native import NativeProfiles, NativeTime

SystemCost = Literal[
    "page faults", "cpu wait", "throttling", "spinning", "lock wait", "io", "garbage collection", "start-up"
]
_Costs = dict[SystemCost, float]

_SPINNING = re.compile(r"blas_thread_server|exec_blas(_async_wait)?$|sched_yield|pthread_spin|spin_?wait", re.I)
_COLLECTING = re.compile(r"^gc_collect|^visit_|_traverse$|^deduce_unreachable|^move_unreachable|MaybeUntrack")
_INPUT_OUTPUT = re.compile(r"p?(read|write)v?(64|2)?|f(data)?sync|(open|newfstat)at|statx|close|send\w*|recv\w*")
# When the OS kernel cannot be sampled, system time is put down to page faults, up to this much for each fault.
_MOST_SECONDS_A_FAULT = 10e-6
# A cost must grow by more than it varies between trials: these fractions of a call, plus of the cost itself.
_NOISE_OF_CALL, _NOISE_OF_COST, _NOISE_OF_WAITING = 0.02, 0.1, 0.5
_IN_PROPORTION: tuple[SystemCost, ...] = "cpu wait", "throttling"


def is_spinning(time: NativeTime) -> bool:
    """Whether the time is busy-waiting. All time in an OpenMP runtime counts, since a runtime does little else."""
    if time.kernel_entry:
        return time.kernel_entry == "sched_yield"
    return time.library.identity.role == "openmp" or bool(_SPINNING.search(time.symbol))


def asleep(side: Side) -> dict[str, float]:
    """Returns the seconds of a call in which no thread was runnable, by what the calling thread was waiting for."""
    load, states = side.load, {state: count for state, count in side.profile.states.items() if state != "running"}
    idle = side.seconds * max(0, 1 - load.cpu - load.queued - load.stolen) if load.timed_seconds else 0
    # If under 5% of the samples found the thread asleep, `idle` is mostly counter error, and is scaled down.
    total = max(sum(states.values()), 0.05 * side.profile.states.get("running", 0))
    return {state: idle * count / total for state, count in states.items()}


def collecting_seconds(side: Side, times: list[NativeTime]) -> float:
    """Returns the time in garbage collection, as the process timed it, or else from the interpreter's symbols."""
    activity = side.profile.activity
    if not activity.seconds:
        return sum(
            t.seconds for t in times if t.library.identity.role == "interpreter" and _COLLECTING.search(t.symbol)
        )
    spent, whole = activity.gc_seconds, activity.seconds
    if side.other_seconds:
        importing = sum(found.seconds for found in activity.imports if not found.parent)
        in_imports = activity.gc_importing_seconds
        spent, whole = (in_imports, importing) if side.is_startup else (spent - in_imports, whole - importing)
    return side.seconds * min(1, spent / whole) if whole > 0 else 0


def _costs(side: Side, times: list[NativeTime]) -> _Costs:
    load, waits = side.load, asleep(side)
    in_kernel = totals(("io" if _INPUT_OUTPUT.fullmatch(t.kernel_entry) else t.kernel_entry, t.seconds) for t in times)
    faults = min(load.system, load.faults_a_second * _MOST_SECONDS_A_FAULT) / max(1, load.cpu) * side.seconds
    # Linux mostly counts the time that a cgroup's quota throttles a thread as time in the run queue. Where it does not,
    # that time shows only as unused CPU. The throttling can be no more than the larger of the two.
    throttled = min(load.throttled, max(load.queued, 1 - load.cpu))
    return {
        "page faults": in_kernel.get("page fault", 0) if times and side.profile.sees_kernel else faults,
        "cpu wait": side.seconds * max(0, load.queued - throttled),
        "throttling": side.seconds * throttled,
        "spinning": sum(time.seconds for time in times if is_spinning(time)),
        "lock wait": waits.get("lock", 0) + in_kernel.get("futex", 0),
        "io": waits.get("io", 0) + in_kernel.get("io", 0),
        "garbage collection": collecting_seconds(side, times),
        "start-up": side.seconds if side.is_startup else side.other_seconds,
    }


def system_hotspots(fast: Side, slow: Side, native: NativeProfiles) -> list[Hotspot]:
    before, after = _costs(fast, native.fast), _costs(slow, native.slow)
    # Waiting for a CPU grows with the work. Only what exceeds the fast side's proportion is a cost of its own.
    expected = before | {name: before[name] * slow.seconds / fast.seconds for name in _IN_PROPORTION}
    if bool(fast.profile.activity.seconds) != bool(slow.profile.activity.seconds):
        expected["garbage collection"] = after["garbage collection"]
    return _grown(before, expected, after, fast, slow)


def _grown(before: _Costs, expected: _Costs, after: _Costs, fast: Side, slow: Side) -> list[Hotspot]:
    """Returns the costs that exceed what is expected of the slow side by more than their noise."""
    gap = gap_seconds(fast, slow)
    return [
        Hotspot("system", name, (seconds - expected[name]) / gap, Cost(before[name]), Cost(seconds))
        for name, seconds in after.items()
        if seconds - expected[name] > _NOISE_OF_CALL * slow.seconds + _noise_of(name) * expected[name]
    ]


def collecting_hotspots(fast: Side, slow: Side) -> list[Hotspot]:
    """Returns the one system cost that is known of a set-up or a first call."""
    before: _Costs = {"garbage collection": collecting_seconds(fast, [])}
    return _grown(before, before, {"garbage collection": collecting_seconds(slow, [])}, fast, slow)


def _noise_of(name: SystemCost) -> float:
    return _NOISE_OF_WAITING if name in _IN_PROPORTION else _NOISE_OF_COST
