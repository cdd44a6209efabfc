"""The resources that the process, each of its threads and the rest of the machine use while samples are taken."""

import contextlib
import os
import resource
import time
from typing import Any, Dict, Iterable, List, Tuple

from .process import lines

# Read before the workload can pin this thread.
_CPUS = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
MOST_THREADS = 1024


def cpu_list(cpus: List[int]) -> str:
    spans: List[List[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][1] == cpu - 1:
            spans[-1][1] = cpu
        else:
            spans.append([cpu, cpu])
    return ",".join(str(first) if first == last else "{}-{}".format(first, last) for first, last in spans)


def thread_times(process: str) -> Dict[int, Tuple[float, float]]:
    """By id: the seconds that each has run, and has waited for a CPU."""
    found, folder = {}, "/proc/{}/task".format(process)
    for name in os.listdir(folder) if os.path.isdir(folder) else []:
        scheduled = "".join(lines("{}/{}/schedstat".format(folder, name))).split()
        if scheduled and scheduled[0] != "0":
            found[int(name)] = int(scheduled[0]) / 1e9, int(scheduled[1]) / 1e9
            continue
        ticks = "".join(lines("{}/{}/stat".format(folder, name))).rpartition(")")[2].split()[11:13]
        found[int(name)] = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), 0.0
    return found


def _threads() -> Dict[int, Tuple[float, float]]:
    found = thread_times("self")
    if os.getpid() in found:
        # The files lag a running thread by up to a tick.
        found[os.getpid()] = time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID), found[os.getpid()][1]
    return found


def _throttled() -> float:
    """Over this process's cgroups and their parents, in either version of them."""
    seconds = 0.0
    for line in lines("/proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        parts = group.rstrip("/").split("/") if not controllers or "cpu" in controllers.split(",") else []
        for depth in range(len(parts)):
            for entry in lines("/sys/fs/cgroup/{}{}/cpu.stat".format(controllers, "/".join(parts[: depth + 1]))):
                key, _, value = entry.partition(" ")
                seconds += int(value) * {"throttled_usec": 1e-6, "throttled_time": 1e-9}.get(key, 0)
    return seconds


def machine_times(cpus: Iterable[int] = _CPUS) -> Dict[str, float]:
    names = {"cpu{}".format(cpu) for cpu in cpus}
    rows = [[int(word) for word in line.split()[1:9]] for line in lines("/proc/stat") if line.split(" ")[0] in names]
    tick = 1 / os.sysconf("SC_CLK_TCK")
    return {
        "busy_seconds": tick * sum(sum(row[:3]) + sum(row[5:7]) for row in rows),
        "stolen_seconds": tick * sum(sum(row[7:]) for row in rows),
        "throttled_seconds": _throttled(),
    }


def _own() -> Dict[str, float]:
    used = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "wall_seconds": time.perf_counter(),
        "user_seconds": used.ru_utime,
        "system_seconds": used.ru_stime,
        "minor_faults": used.ru_minflt,
        "major_faults": used.ru_majflt,
        "voluntary_switches": used.ru_nvcsw,
        "involuntary_switches": used.ru_nivcsw,
    }


class Meter:
    def __init__(self) -> None:
        self._machine: Dict[str, float] = {}
        self._threads: Dict[int, Tuple[float, float]] = {}
        # A sandbox may offer these files in a shape of its own.
        with contextlib.suppress(OSError, ValueError, IndexError):
            self._machine, self._threads = machine_times(), _threads()
        self._own = _own()

    def read(self) -> Dict[str, Any]:
        used: Dict[str, Any] = {name: value - self._own[name] for name, value in _own().items()}
        with contextlib.suppress(OSError, ValueError, IndexError, KeyError):
            used["threads"] = self._thread_use()
            used.update({name: max(0, value - self._machine[name]) for name, value in machine_times().items()})
        return used

    def _thread_use(self) -> List[Dict[str, Any]]:
        threads = []
        for thread, (ran, queued) in sorted(_threads().items(), key=lambda item: item[0] != os.getpid()):
            ran_before, queued_before = self._threads.get(thread, (0.0, 0.0))
            if ran > ran_before or thread == os.getpid():
                with contextlib.suppress(ProcessLookupError):
                    cpus = cpu_list(list(os.sched_getaffinity(thread)))
                    threads.append(
                        {"cpu_seconds": ran - ran_before, "queued_seconds": queued - queued_before, "cpus": cpus}
                    )
        return threads[:MOST_THREADS]
