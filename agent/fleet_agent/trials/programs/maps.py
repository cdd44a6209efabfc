"""Finds the libraries of every process of a program, from three sources.

A Python process inspects itself. Any other process is read from /proc while it lives. And glibc's loader logs what it
loads, which covers the processes that live too briefly to be seen.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import time
from dataclasses import dataclass, field
from typing import Iterator, Sequence

from fleet_agent.libraries.process_maps import MappedProcess
from fleet_agent.probe.inspection.bindings import bindings
from fleet_agent.probe.messages import Report
from fleet_agent.probe.process import lines, mapped_code
from fleet_agent.processes import procfs
from fleet_agent.trials.programs.hook import Hook
from fleet_proto.schema.evidence_pb2 import Gpu

_MOST_PROCESSES = 500
_LOADER_LINE = re.compile(r"\s*(\d+):\s+(calling init|initialize program): (.+)")


@dataclass
class _Process:
    name: str
    rank: str = ""
    libraries: frozenset[str] = frozenset()
    threads: int = 0
    cpus: Sequence[int] = ()
    bindings: Sequence[Sequence[str]] = ()
    first_seen: float = field(default_factory=time.monotonic)
    age_at_bindings: float = 0


class Mapper:
    def __init__(self) -> None:
        # By the PID that each process sees for itself. After an exec, the new program replaces the old one.
        self._seen: dict[int, _Process] = {}
        self._gpu_bytes = 0
        # Set by finish(). The report is of all processes together. The search paths are of uninspected Pythons.
        self.report = Report()
        self.processes: list[MappedProcess] = []
        self.search_paths: list[Sequence[str]] = []

    def look(self, pids: list[int], is_last: bool = False) -> None:
        for pid in pids:
            name, own = procfs.name(pid), procfs.own_pid(pid)
            libraries = frozenset(mapped_code(lines(f"/proc/{pid}/maps")))
            if not libraries or (own not in self._seen and len(self._seen) >= _MOST_PROCESSES):
                continue
            if own not in self._seen or self._seen[own].name != name:
                self._seen[own] = _Process(name, procfs.rank(pid))
            seen = self._seen[own]
            seen.libraries |= libraries
            seen.threads, seen.cpus = int(procfs.status(pid, "Threads") or 0), procfs.cpus(pid)
            # A symbol is bound only at its first call, so read the bindings again whenever the age has doubled.
            age = time.monotonic() - seen.first_seen
            if (is_last or age >= 2 * seen.age_at_bindings) and not procfs.is_python(pid):
                with contextlib.suppress(OSError, NotImplementedError):
                    seen.bindings, seen.age_at_bindings = bindings(str(pid))[0] or seen.bindings, age

    def note_gpus(self, gpus: list[Gpu]) -> None:
        self._gpu_bytes = max(self._gpu_bytes, sum(gpu.used_bytes for gpu in gpus))

    def finish(self, hook: Hook) -> None:
        """Merges the three sources, once the program has ended."""
        seen, every = self._seen, hook.reports()
        logs = list(_loader_logs(hook))
        every_name = {name for _, names, _ in logs for name in names}
        for pid, names, libraries in logs:
            process = seen.setdefault(pid, _Process(names[-1]))
            # A process that was last seen before its exec has the name of an earlier program, such as its shell.
            if process.name.partition(" ")[0] in every_name - {names[-1]}:
                process = seen[pid] = _Process(names[-1], process.rank)
            process.libraries |= libraries
        # Only an inspection reports the peak memory.
        inspected = {pid: report for pid, report in every.items() if report.peak_rss}
        self.search_paths = [report.search_path for pid, report in every.items() if pid not in inspected]
        for pid, report in inspected.items():
            process = seen.setdefault(pid, _Process("python"))
            # The other two sources also saw the libraries that the inspection itself loaded.
            process.libraries, process.bindings = frozenset(report.libraries), report.bindings
            process.threads, process.cpus = report.threads, report.cpus
        processes = [seen[pid] for pid in sorted(seen)]
        self.processes = [MappedProcess(each.name, each.rank, each.libraries) for each in processes]

        # Where the reports disagree, the process with the most threads wins.
        reports = sorted(inspected.values(), key=lambda report: report.threads)
        unseen = {what: why for report in reports for what, why in (report.unseen or {}).items()}
        if not seen and os.path.exists("/proc/self/maps"):
            unseen["its libraries"] = "it ended before it was seen, or ran outside the processes of the trial"
        self.report = self._gpu_report(inspected)._replace(
            libraries=sorted({path for process in processes for path in process.libraries}),
            threads=sum(process.threads for process in processes),
            cpus=sorted({cpu for process in processes for cpu in process.cpus}),
            bindings=sorted({tuple(binding) for process in processes for binding in process.bindings}),
            frameworks=sorted({name for report in reports for name in report.frameworks}),
            modules=[module for report in reports for module in report.modules],
            configuration={key: value for report in reports for key, value in report.configuration.items()},
            answers={path: answer for report in reports for path, answer in report.answers.items()},
            unseen=unseen,
            files=[path for report in every.values() for path in report.files],
        )

    def _gpu_report(self, inspected: dict[int, Report]) -> Report:
        """A process other than Python cannot be asked, and counts as using a GPU if it has loaded the driver."""
        others = (each for pid, each in self._seen.items() if pid not in inspected and "python" not in each.name)
        has_driver = any("/libcuda.so" in path for process in others for path in process.libraries)
        uses_gpu = has_driver or any(report.uses_gpu for report in inspected.values())
        peak = sum(report.peak_gpu_memory for report in inspected.values())
        if not peak:
            return Report(uses_gpu=uses_gpu, gpu_memory_in_use=self._gpu_bytes)
        gpus = sorted({gpu for report in inspected.values() for gpu in report.gpus})
        return Report(uses_gpu=uses_gpu, peak_gpu_memory=peak, gpus=gpus)


def _loader_logs(hook: Hook) -> Iterator[tuple[int, list[str], set[str]]]:
    """Yields each logged process's PID, the names of the programs that it ran in turn, and their libraries."""
    for log in itertools.islice(hook.folder.glob("loader.*"), _MOST_PROCESSES):
        names, libraries = [], set()
        for found in filter(None, map(_LOADER_LINE.fullmatch, lines(str(log)))):
            if found[2] == "initialize program":
                names.append(os.path.basename(found[3]))
            path = found[3] if "/" in found[3] else shutil.which(found[3], path=hook.variables.get("PATH"))
            if path and os.path.isabs(path) and os.path.isfile(path):
                libraries.add(os.path.realpath(path))
        if names:
            yield int(log.suffix[1:]), names, libraries
