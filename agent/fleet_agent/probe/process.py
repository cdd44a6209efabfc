"""How the measured process stands: its libraries, threads, CPUs and use of resources."""

import os
import resource
import time
from typing import Any, Dict, List


def _lines(path: str) -> List[str]:
    try:
        with open(path, "rb") as file:
            return [os.fsdecode(line.rstrip(b"\n")) for line in file]
    except OSError:
        return []


def mapped_code(maps: List[str]) -> List[str]:
    """The files in /proc/PID/maps that have an executable mapping."""
    paths = set()
    for line in maps:
        fields = line.split(None, 5)
        if len(fields) == 6 and "x" in fields[1] and fields[5].startswith("/"):
            paths.add(fields[5])
    return sorted(path for path in paths if not path.startswith(("/dev/zero", "/memfd:", "/SYSV", "/anon_hugepage")))


def usage() -> Dict[str, float]:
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


def state() -> Dict[str, Any]:
    status = {key: value.split() for key, _, value in (line.partition(":") for line in _lines("/proc/self/status"))}
    # Linux's ru_maxrss survives exec, so a small workload would get its parent's. On macOS it is right, and in bytes.
    peak = int(status["VmHWM"][0]) * 1024 if "VmHWM" in status else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "peak_rss": peak,
        "threads": int(status.get("Threads", ["0"])[0]),
        "cpus": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
        "libraries": mapped_code(_lines("/proc/self/maps")),
    }
