"""Reads the state of the measured process: its libraries, modules, threads, CPUs and memory."""

import os
import resource
import sys
import types
from typing import Dict, List, Tuple

from .messages import Report


def lines(path: str) -> List[str]:
    """Returns a file's lines, or none if the file cannot be read."""
    try:
        with open(path, "rb") as file:
            return [os.fsdecode(line.rstrip(b"\n")) for line in file]
    except OSError:
        return []


def mapped_code(maps: List[str]) -> List[str]:
    """Returns the files in the lines of /proc/PID/maps that have an executable mapping."""
    paths = set()
    for line in maps:
        fields = line.split(None, 5)
        if len(fields) == 6 and "x" in fields[1] and fields[5].startswith("/"):
            paths.add(fields[5])
    return sorted(path for path in paths if not path.startswith(("/dev/zero", "/memfd:", "/SYSV", "/anon_hugepage")))


def _status() -> Dict[str, List[str]]:
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines("/proc/self/status"))}


def peak_memory() -> int:
    """Returns the peak bytes of this process or of its largest ended child. The warden measures the whole tree."""
    # Linux's ru_maxrss survives exec, so a small workload would get its parent's peak. On macOS it is usable, in bytes.
    kilobytes = _status().get("VmHWM")
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if kilobytes:
        return max(int(kilobytes[0]), children) * 1024
    return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, children)


def own_memory() -> int:
    """Returns the bytes that the process holds now, without the pages of mapped files."""
    return int(_status().get("RssAnon", ["0"])[0]) * 1024


def search_path() -> List[str]:
    return [os.path.abspath(path) for path in sys.path if isinstance(path, str)]


def modules() -> List[Tuple[str, str]]:
    """Lists the imported modules that are top-level or in a namespace package, except the standard library's."""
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


def allowed_cpus() -> List[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def state() -> Report:
    return Report(
        peak_rss=peak_memory(),
        threads=int(_status().get("Threads", ["0"])[0]),
        cpus=allowed_cpus(),
        libraries=mapped_code(lines("/proc/self/maps")),
        frameworks=["torch"] if "torch" in sys.modules else [],
    )
