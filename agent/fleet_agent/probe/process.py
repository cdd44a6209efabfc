"""How the measured process stands: its libraries, modules, threads, CPUs and memory."""

import os
import resource
import sys
import types
from typing import Any, Dict, List, Tuple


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
    """Of this process, or of a child that has ended if that was larger. The warden adds up those that live at once."""
    # Linux's ru_maxrss survives exec, so a small workload would get its parent's. On macOS it is right, and in bytes.
    kilobytes = _status().get("VmHWM")
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if kilobytes:
        return max(int(kilobytes[0]), children) * 1024
    return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, children)


def search_path() -> List[str]:
    return [os.path.abspath(path) for path in sys.path if isinstance(path, str)]


def modules() -> List[Tuple[str, str]]:
    """The name and file of each module at the top level or in a namespace package, but the standard library's."""
    # Asking a lazy module for an attribute would load it.
    attributes = {
        name: object.__getattribute__(module, "__dict__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), types.ModuleType)
    }
    standard = os.path.dirname(os.__file__) + "/"
    found = []
    for name, own in attributes.items():
        parent, file = name.rpartition(".")[0], own.get("__file__")
        is_outermost = not parent or (parent in attributes and not attributes[parent].get("__file__"))
        if is_outermost and isinstance(file, str) and (not file.startswith(standard) or "-packages/" in file):
            found.append((name, os.path.abspath(file)))
    return found


def state() -> Dict[str, Any]:
    return {
        "peak_rss": peak_memory(),
        "threads": int(_status().get("Threads", ["0"])[0]),
        "cpus": sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
        "libraries": mapped_code(lines("/proc/self/maps")),
    }
