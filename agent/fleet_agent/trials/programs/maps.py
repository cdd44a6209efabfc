"""The libraries of every process of a program, from three witnesses.

A Python process inspects itself. Any other is read from /proc while it lives. And glibc's loader logs what it loads,
which covers those that live too briefly to be seen.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import time
from dataclasses import dataclass, field
from typing import Any, Iterator

from fleet_agent.probe.inspection.bindings import bindings
from fleet_agent.probe.process import lines, mapped_code
from fleet_agent.processes import procfs
from fleet_agent.trials.programs.hook import Hook
from fleet_proto.schema.evidence_pb2 import Gpu

_MOST_PROCESSES = 500
_LOGGED = re.compile(r"\s*(\d+):\s+(calling init|initialize program): (.+)")


@dataclass
class _Seen:
    name: str
    rank: str = ""
    libraries: frozenset[str] = frozenset()
    threads: int = 0
    cpus: list[int] = field(default_factory=list)
    bindings: list[list[str]] = field(default_factory=list)
    born: float = field(default_factory=time.monotonic)
    # Its age when its bindings were last read.
    bound_at: float = 0


class Maps:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        # By each process's own idea of its pid. After an exec, the later program stands for it.
        self._seen: dict[int, _Seen] = {}
        self._gpu_bytes = 0
        if "LD_DEBUG" not in hook.variables:
            hook.variables.update(LD_DEBUG="libs", LD_DEBUG_OUTPUT=str(hook.folder / "loader"))

    def look(self, pids: list[int], is_last: bool = False) -> None:
        for pid in pids:
            name, own = procfs.name(pid), procfs.own_pid(pid)
            libraries = frozenset(mapped_code(lines(f"/proc/{pid}/maps")))
            if not libraries or (own not in self._seen and len(self._seen) >= _MOST_PROCESSES):
                continue
            if own not in self._seen or self._seen[own].name != name:
                self._seen[own] = _Seen(name, procfs.rank(pid))
            seen = self._seen[own]
            seen.libraries |= libraries
            seen.threads, seen.cpus = int(procfs.status(pid, "Threads") or 0), procfs.cpus(pid)
            # A lazy slot is bound only by its first call, so the later the better.
            age = time.monotonic() - seen.born
            if (is_last or age >= 2 * seen.bound_at) and not procfs.is_python(pid):
                with contextlib.suppress(OSError, NotImplementedError):
                    seen.bindings, seen.bound_at = bindings(str(pid))[0] or seen.bindings, age

    def look_at_gpus(self, gpus: list[Gpu]) -> bool:
        """False if there are none."""
        self._gpu_bytes = max(self._gpu_bytes, sum(gpu.used_bytes for gpu in gpus))
        return bool(gpus)

    def _gpu_facts(self, reports: dict[int, dict[str, Any]]) -> dict[str, Any]:
        """A process that could not be asked is taken to use a GPU if it has loaded the driver."""
        unasked = (
            process for pid, process in self._seen.items() if pid not in reports and "python" not in process.name
        )
        has_driver = any("/libcuda.so" in path for process in unasked for path in process.libraries)
        facts = {"uses_gpu": has_driver or any(own.get("uses_gpu") for own in reports.values())}
        peak = sum(own.get("peak_gpu_memory", 0) for own in reports.values())
        if not peak:
            return {**facts, "gpu_memory_in_use": self._gpu_bytes}
        gpus = sorted({gpu for own in reports.values() for gpu in own.get("gpus", ())})
        return {**facts, "peak_gpu_memory": peak, "gpus": gpus}

    def _logged(self) -> Iterator[tuple[int, str, set[str]]]:
        """Each program that the loader started, with its pid and libraries."""
        for log in itertools.islice(self._hook.folder.glob("loader.*"), _MOST_PROCESSES):
            name, libraries = "", set()
            for found in filter(None, map(_LOGGED.fullmatch, lines(str(log)))):
                if found[2] == "initialize program":
                    name = found[3]
                path = found[3] if "/" in found[3] else shutil.which(found[3], path=self._hook.variables.get("PATH"))
                if path and os.path.isabs(path) and os.path.isfile(path):
                    libraries.add(os.path.realpath(path))
            if name:
                yield int(log.suffix[1:]), os.path.basename(name), libraries

    def facts(self) -> dict[str, Any]:
        """As the probe gives them for one process."""
        seen = self._seen
        for pid, name, libraries in self._logged():
            seen.setdefault(pid, _Seen(name)).libraries |= libraries
        facts: dict[str, Any] = {"configuration": {}, "answers": {}, "unseen": {}, "modules": [], "frameworks": []}
        every = {pid: report.facts for pid, report in self._hook.reports().items()}
        reports = {pid: own for pid, own in every.items() if "libraries" in own}
        facts["unseen_imports"] = [own.get("search_path", []) for own in every.values() if "modules" not in own]
        # Where they disagree, the process with the most threads has the last word.
        for pid, own in sorted(reports.items(), key=lambda item: (item[1]["threads"], item[0])):
            process = seen.setdefault(pid, _Seen("python"))
            # The others have seen it load more for its inspection.
            process.libraries, process.bindings = frozenset(own["libraries"]), own.get("bindings", [])
            process.threads, process.cpus = own["threads"], own["cpus"]
            for key in ("configuration", "answers", "unseen"):
                facts[key].update(own.get(key, {}))
            facts["frameworks"] = sorted({*facts["frameworks"], *own.get("frameworks", [])})
            facts["modules"] += own.get("modules", [])
        if not seen and os.path.exists("/proc/self/maps"):
            facts["unseen"]["its libraries"] = "it ended before it was seen, or ran outside the processes of the trial"
        processes = [seen[pid] for pid in sorted(seen)]
        return {
            **facts,
            **self._gpu_facts(reports),
            "libraries": sorted({path for process in processes for path in process.libraries}),
            "threads": sum(process.threads for process in processes),
            "cpus": sorted({cpu for process in processes for cpu in process.cpus}),
            "bindings": sorted({tuple(binding) for process in processes for binding in process.bindings}),
            "processes": [(process.name, process.rank, process.libraries) for process in processes],
        }
