"""Measures the CPU time and page faults of some processes and of each of their threads, and the machine's load."""

import contextlib
import os
import resource
import time
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, cast

from .messages import ThreadUse, Usage
from .process import lines

_MOST_THREADS = 1024
# A thread may end while it is read, and a sandbox may offer /proc in a format of its own.
_UNREADABLE = OSError, ValueError, IndexError


class Thread(NamedTuple):
    # The seconds for which the thread has run, and for which it has waited for a CPU.
    ran: float = 0
    queued: float = 0
    cpus: Iterable[int] = ()
    is_main: bool = False


def read_threads(pids: Iterable[int]) -> Dict[int, Thread]:
    """Returns the threads of the processes, by thread ID."""
    threads = {}
    for pid in pids:
        folder = "/proc/self/task" if pid == os.getpid() else f"/proc/{pid}/task"
        with contextlib.suppress(*_UNREADABLE):
            for tid in map(int, os.listdir(folder)):
                with contextlib.suppress(*_UNREADABLE):
                    threads[tid] = _read_thread(f"{folder}/{tid}", tid, is_main=tid == pid)
    return threads


def _read_thread(folder: str, tid: int, is_main: bool) -> Thread:
    schedstat = "".join(lines(f"{folder}/schedstat")).split()
    if schedstat and schedstat[0] != "0":
        ran, queued = int(schedstat[0]) / 1e9, int(schedstat[1]) / 1e9
    else:
        ticks = "".join(lines(f"{folder}/stat")).rpartition(")")[2].split()[11:13]
        ran, queued = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), 0.0
    if tid == os.getpid():
        # /proc lags a running thread by up to a tick, and the calling thread is running.
        ran = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
    return Thread(ran, queued, os.sched_getaffinity(tid), is_main)


def thread_uses(threads: Iterable[Thread]) -> List[ThreadUse]:
    """Lists the threads that ran: main threads first, and the busiest first within each group."""
    ordered = sorted((each for each in threads if each.ran > 0), key=lambda each: (not each.is_main, -each.ran))
    return [
        ThreadUse(cpu_seconds=each.ran, queued_seconds=each.queued, cpus=_cpu_list(each.cpus))
        for each in ordered[:_MOST_THREADS]
    ]


def _cpu_list(cpus: Iterable[int]) -> str:
    """Formats CPU numbers as Linux does, for example "0-3,8"."""
    spans: List[List[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def _throttled_seconds() -> float:
    """Sums the time lost to CPU quotas over this process's cgroups and their parents, in cgroup v1 or v2."""
    seconds = 0.0
    for line in lines("/proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        parts = group.rstrip("/").split("/") if not controllers or "cpu" in controllers.split(",") else []
        for depth in range(len(parts)):
            for entry in lines("/sys/fs/cgroup/{}{}/cpu.stat".format(controllers, "/".join(parts[: depth + 1]))):
                key, _, value = entry.partition(" ")
                seconds += int(value) * {"throttled_usec": 1e-6, "throttled_time": 1e-9}.get(key, 0)
    return seconds


def _read_machine(cpus: Iterable[int]) -> Usage:
    names, tick = {f"cpu{cpu}" for cpu in cpus}, 1 / os.sysconf("SC_CLK_TCK")
    with contextlib.suppress(*_UNREADABLE):
        rows = [[*map(int, line.split()[1:9])] for line in lines("/proc/stat") if line.split(" ")[0] in names]
        return Usage(
            busy_seconds=tick * sum(sum(row[:3]) + sum(row[5:7]) for row in rows),
            stolen_seconds=tick * sum(sum(row[7:]) for row in rows),
            throttled_seconds=_throttled_seconds(),
        )
    return Usage()


def from_rusage(used: resource.struct_rusage, wall_seconds: float) -> Usage:
    return Usage(
        wall_seconds=wall_seconds,
        user_seconds=used.ru_utime,
        system_seconds=used.ru_stime,
        minor_faults=int(used.ru_minflt),
        major_faults=int(used.ru_majflt),
        voluntary_switches=int(used.ru_nvcsw),
        involuntary_switches=int(used.ru_nivcsw),
    )


class Meter:
    """Adds up what is used between each start() and the following stop(). Workloads and programs both use it.

    pause() and resume() leave a span out of the processes' counters. They are quick, and so leave the machine's
    counters running.
    """

    def __init__(self, cpus: Iterable[int], pids: Callable[[], Sequence[int]], counters: Callable[[], Usage]) -> None:
        """`counters` returns the running totals of the processes that `pids` lists."""
        self._cpus, self._pids, self._counters = cpus, pids, counters
        self._totals: Dict[str, Any] = {}
        self._threads: Dict[int, Thread] = {}

    def start(self) -> None:
        # The processes' counters are read last here and first in stop(), to leave out the meter's own work.
        machine, self._threads_before = _read_machine(self._cpus), read_threads(self._pids())
        self._before: Dict[str, Any] = {**machine, **self._counters(), "calls": 0}

    def pause(self) -> None:
        self._paused_at: Dict[str, Any] = {**self._counters()}

    def resume(self) -> None:
        now: Dict[str, Any] = {**self._counters()}
        for name, then in self._paused_at.items():
            self._before[name] += now[name] - then

    def stop(self, calls: int) -> None:
        counters, threads = self._counters(), read_threads(self._pids())
        after: Dict[str, Any] = {**counters, **_read_machine(self._cpus), "calls": calls}
        for name in after.keys() & self._before.keys():
            self._totals[name] = self._totals.get(name, 0) + max(0, after[name] - self._before[name])
        for tid, now in threads.items():
            before, total = self._threads_before.get(tid, Thread()), self._threads.get(tid, Thread())
            ran, queued = now.ran - before.ran, now.queued - before.queued
            self._threads[tid] = now._replace(ran=total.ran + ran, queued=total.queued + queued)

    def usage(self) -> Optional[Usage]:
        """Returns the totals, or None if nothing has been measured."""
        return cast(Usage, dict(self._totals, threads=thread_uses(self._threads.values()))) if self._totals else None
