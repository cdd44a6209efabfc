"""The resources that a whole process tree uses."""

from __future__ import annotations

import contextlib
import os
import resource
import time
from typing import Sequence

from fleet_agent.probe.usage import MOST_THREADS, cpu_list, machine_times, thread_times
from fleet_agent.processes import procfs
from fleet_agent.processes.trees import Account
from fleet_proto.schema.evidence_pb2 import ThreadUse, Usage

# Places in procfs.stat. Each is followed by the same figure for the children that have ended.
_MINOR_FAULTS, _MAJOR_FAULTS, _USER_TICKS, _SYSTEM_TICKS = 7, 9, 11, 12


class Counters:
    """At one moment."""

    def __init__(self, pids: Sequence[int], cpus: Sequence[int]) -> None:
        self.moment = time.monotonic()
        self.machine: dict[str, float] = {}
        # By process and thread: the seconds run and queued, and its CPUs.
        self.threads: dict[tuple[int, int], tuple[float, float, str]] = {}
        self.totals = dict.fromkeys(("minor_faults", "major_faults", "user_seconds", "system_seconds"), 0.0)
        with contextlib.suppress(OSError, ValueError, IndexError):
            self.machine = machine_times(cpus)
        for pid in pids:
            with contextlib.suppress(OSError, ValueError, IndexError):
                self._add(pid)

    def _add(self, pid: int) -> None:
        stat, tick = procfs.stat(pid), 1 / os.sysconf("SC_CLK_TCK")
        for name, place in (("minor_faults", _MINOR_FAULTS), ("major_faults", _MAJOR_FAULTS)):
            self.totals[name] += int(stat[place]) + int(stat[place + 1])
        for name, place in (("user_seconds", _USER_TICKS), ("system_seconds", _SYSTEM_TICKS)):
            self.totals[name] += tick * (int(stat[place]) + int(stat[place + 2]))
        for thread, (ran, queued) in thread_times(str(pid)).items():
            self.threads[pid, thread] = ran, queued, cpu_list(procfs.cpus(thread))

    @property
    def demand(self) -> float:
        return sum(ran + queued for ran, queued, _ in self.threads.values())

    def thread_use(self, before: Counters | None) -> list[ThreadUse]:
        """The busiest of the processes' main threads comes first."""
        uses = {}
        for key, (ran, queued, cpus) in self.threads.items():
            ran_before, queued_before, _ = before.threads.get(key, (0, 0, "")) if before else (0, 0, "")
            if cpus and ran > ran_before:
                uses[key] = ThreadUse(cpu_seconds=ran - ran_before, queued_seconds=queued - queued_before, cpus=cpus)
        order = sorted(uses, key=lambda key: (key[0] != key[1], -uses[key].cpu_seconds))
        return [uses[key] for key in order[:MOST_THREADS]]

    def machine_use(self, before: Counters) -> Usage:
        usage = Usage()
        for name in self.machine.keys() & before.machine.keys():
            setattr(usage, name, max(0, self.machine[name] - before.machine[name]))
        return usage


def usage_between(before: Counters, after: Counters, calls: int) -> Usage:
    """Of a tree that is still running."""
    usage = after.machine_use(before)
    used = {name: max(0, after.totals[name] - before.totals[name]) for name in after.totals}
    usage.wall_seconds, usage.calls = after.moment - before.moment, calls
    usage.user_seconds, usage.system_seconds = used["user_seconds"], used["system_seconds"]
    usage.minor_faults, usage.major_faults = int(used["minor_faults"]), int(used["major_faults"])
    usage.threads.extend(after.thread_use(before))
    return usage


def whole_usage(account: Account, before: Counters, after: Counters) -> Usage:
    usage, used = after.machine_use(before), resource.struct_rusage(account.resources)
    usage.wall_seconds, usage.calls = account.ended - account.began, 1
    usage.user_seconds, usage.system_seconds = used.ru_utime, used.ru_stime
    usage.minor_faults, usage.major_faults = used.ru_minflt, used.ru_majflt
    usage.voluntary_switches, usage.involuntary_switches = used.ru_nvcsw, used.ru_nivcsw
    return usage


def peak_memory(account: Account) -> int:
    """Of the whole tree. The kernel's figure for the largest process also covers a spike that the warden missed."""
    largest = resource.struct_rusage(account.resources).ru_maxrss * (1 if os.uname().sysname == "Darwin" else 1024)
    return max(largest, account.tree_memory)
