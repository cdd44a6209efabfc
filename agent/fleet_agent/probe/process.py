"""How the measured process stands: its libraries, threads, CPUs and memory."""

import os
import resource
from typing import Any, Dict, List


def lines(path: str) -> List[str]:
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


def _status() -> Dict[str, List[str]]:
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines("/proc/self/status"))}


def peak_memory() -> int:
    # Linux's ru_maxrss survives exec, so a small workload would get its parent's. On macOS it is right, and in bytes.
    kilobytes = _status().get("VmHWM")
    return int(kilobytes[0]) * 1024 if kilobytes else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def state() -> Dict[str, Any]:
    return {
        "peak_rss": peak_memory(),
        "threads": int(_status().get("Threads", ["0"])[0]),
        "cpus": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
        "libraries": mapped_code(lines("/proc/self/maps")),
    }
