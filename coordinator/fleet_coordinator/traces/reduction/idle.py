"""Attributes the idle time between a GPU's kernels to what the host was doing meanwhile."""

import re

import numpy as np
from numpy.typing import NDArray

from fleet_coordinator.traces.reduction.launches import Columns, Floats, Integers

_SYNCHRONISING = re.compile(
    r"(cu|cuda|hip)((Stream|Device|Ctx|Event|Thread)Synchronize|Memcpy(DtoH|WithStream)?(_v2)?$)"
)
_COPYING = re.compile(r"(cu|cuda|hip)Memcpy")
_ALLOCATING = re.compile(
    r"(cu|cuda|hip)(Malloc|Free|HostAlloc|HostRegister|Mem(Alloc|Free|Create|Map|Unmap|HostAlloc))"
)
# How far the clocks of the host and the GPU may be apart, in microseconds.
_SKEW = 2
# An idle period is a pause of the host if it exceeds this many microseconds, and this many typical launch intervals.
SHORTEST_PAUSE, _PAUSE_LAUNCHES = 2000, 20


def _calls_like(pattern: re.Pattern[str], calls: Columns, names: list[str]) -> Integers:
    return np.flatnonzero(np.isin(calls.label, [index for index, name in enumerate(names) if pattern.match(name)]))


def synchronising_calls(calls: Columns, names: list[str]) -> Integers:
    return _calls_like(_SYNCHRONISING, calls, names)


def is_blocking(end: Floats, length: Floats, launch_start: Floats, launch_end: Floats) -> NDArray[np.bool_]:
    """Whether each kernel's launch returned only once the kernel had run."""
    return (launch_end >= end - _SKEW) & (launch_end - launch_start >= length)


def _covered(starts: Floats, ends: Floats, begin: Floats, until: Floats) -> Floats:
    """Returns how much of each interval (begin, until) lies inside any of the spans (starts, ends)."""
    if not len(starts):
        return np.zeros(len(begin))
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(np.maximum(ends, starts)[order])
    starts = np.maximum(starts, np.append(starts[0], ends[:-1]))
    after = np.cumsum(ends - starts)
    moments, totals = np.column_stack([starts, ends]).ravel(), np.column_stack([after - (ends - starts), after]).ravel()
    return np.asarray(np.interp(until, moments, totals) - np.interp(begin, moments, totals))


def idle_before_kernels(
    start: Floats,
    length: Floats,
    launch_start: Floats,
    launch_end: Floats,
    calls: Columns,
    names: list[str],
    copies: tuple[Floats, Floats],
    since: float,
) -> dict[str, Floats]:
    """Returns, by cause, the idle time before each kernel from `since` on. The kernels must be sorted by start."""
    end = start + length
    begin = np.minimum(start, np.append(since, np.maximum.accumulate(end)[:-1]))
    allocating = _calls_like(_ALLOCATING, calls, names)
    # The host can be blocked in a copy call for far longer than the GPU spends on the copy.
    held = [index for index in _calls_like(_COPYING, calls, names) if calls.length[index] > SHORTEST_PAUSE]
    copying = np.append(copies[0], calls.start[held]), np.append(copies[1], calls.end[held])
    gaps = {"copies": _covered(*copying, begin, start)}
    rest = np.maximum(0, start - begin - gaps["copies"])
    gaps["allocation"] = np.minimum(rest, _covered(calls.start[allocating], calls.end[allocating], begin, start))
    rest -= gaps["allocation"]
    waits = np.sort(calls.end[synchronising_calls(calls, names)])
    blocking = is_blocking(end, length, launch_start, launch_end)
    usual = np.median(np.diff(np.sort(launch_start))) if len(start) > 1 else 0
    is_late = launch_end >= begin - _SKEW
    causes = {
        "pause": is_late & (rest > max(SHORTEST_PAUSE, _PAUSE_LAUNCHES * usual)),
        "synchronisation": np.searchsorted(waits, start) > np.searchsorted(waits, begin - _SKEW),
        # A short kernel can finish before its launch returns by chance, so most of the kernel time must be blocking.
        "blocking": np.append(False, blocking[:-1]) & (2 * length[blocking].sum() > length.sum()),
        "launching": is_late,
        "untold": np.isinf(launch_end),
    }
    for cause, holds in causes.items():
        gaps[cause], rest = np.where(holds, rest, 0), np.where(holds, 0, rest)
    return gaps | {"other": rest}
