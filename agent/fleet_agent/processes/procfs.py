"""Reads facts about another process from /proc. For a process that has exited, the answers are empty."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import Callable, Iterable, Iterator, Sequence

from fleet_agent.probe.process import lines

# What a thread is waiting for, by a pattern for the kernel function in which it sleeps.
_SLEEPS = (
    ("lock", "futex"),
    ("sleep", "nanosleep|hrtimer"),
    ("child", "do_wait|sigsuspend"),
    ("io", "poll|select|pipe|sk_|sock|unix|io_|wait_woken"),
)
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_PF_EXITING = 0x4


def cmdline(pid: int) -> list[str]:
    return "\n".join(lines(f"/proc/{pid}/cmdline")).split("\0")[:-1]


def executable(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def is_python(pid: int) -> bool:
    """Checks argv[0] as well as the executable, which is hidden without ptrace, and is qemu under emulation."""
    names = map(os.path.basename, (executable(pid), *cmdline(pid)[:1]))
    return any(re.fullmatch(r"(platform-)?python[\d.]*[dmt]*", name) for name in names)


def name(pid: int) -> str:
    """Returns the program's name, plus the script or module for Python. Other arguments may hold secrets."""
    given = cmdline(pid)
    own = os.path.basename(given[0] if given else executable(pid))
    for word in given[1:] if is_python(pid) else []:
        if word == "-c" or not word.startswith("-"):
            return f"{own} {os.path.basename(word)}"
    return own


def rank(pid: int) -> str:
    variables = dict(entry.partition("=")[::2] for entry in "\n".join(lines(f"/proc/{pid}/environ")).split("\0"))
    return next((variables[each] for each in _RANKS if variables.get(each, "").isdigit()), "")


def stat(pid: int) -> list[str]:
    """Returns the fields of /proc/PID/stat from the third one, the state, onwards."""
    return "".join(lines(f"/proc/{pid}/stat")).rpartition(")")[2].split()


def parent(pid: int) -> int:
    return int((stat(pid) or ["", "0"])[1])


def state(pid: int) -> str:
    """Returns the main thread's state: "running", "ended", or what it is waiting for."""
    letter = "".join(stat(pid)[:1])
    if letter != "S":
        return {"D": "io", "Z": "ended", "": "ended"}.get(letter, "running")
    place = "".join(lines(f"/proc/{pid}/wchan"))
    return next((kind for kind, pattern in _SLEEPS if re.search(pattern, place)), "other")


def is_exiting(pid: int) -> bool:
    """Whether the process has exited or has begun to."""
    fields = stat(pid)
    return not fields or bool(int(fields[6]) & _PF_EXITING)


def is_asleep(pids: Callable[[], Sequence[int]]) -> bool:
    """Whether no thread of the processes is running or ready to run.

    Looks twice, since one thread may wake another and fall asleep between the readings of the two.
    """

    def threads() -> Iterator[int]:
        present = pids()
        yield from present
        for pid in present:
            with contextlib.suppress(OSError):
                yield from map(int, os.listdir(f"/proc/{pid}/task"))

    for _ in range(2):
        states = set()
        for thread in threads():
            states.update(stat(thread)[:1])
            if "R" in states:
                return False
        if not states & {"S", "D"}:
            return False
    return True


def ended_childrens_faults(pids: Sequence[int]) -> int:
    """Returns a count that grows whenever one of the processes has waited for a child."""
    return sum(int(faults) for pid in pids for faults in stat(pid)[8:9])


def cpu_seconds(pids: Iterable[int]) -> float:
    """Sums the CPU time of the processes and of their ended children, in the kernel's coarse ticks."""
    return sum(int(ticks) for pid in pids for ticks in stat(pid)[11:15]) / os.sysconf("SC_CLK_TCK")


def exact_cpu_seconds(pid: int) -> float:
    """Reads the CPU clock of a process, by the id that clock_getcpuclockid gives on Linux."""
    with contextlib.suppress(OSError):
        return time.clock_gettime(~pid << 3 | 2)
    return 0


def polling_seconds(pid: int) -> float:
    """Returns the CPU time of the kernel's threads that poll an io_uring for the process. They spin after each wake."""
    with contextlib.suppress(OSError):
        threads = (f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task"))
        polling = (each for each in threads if "".join(lines(f"{each}/comm")).startswith("iou-sqp"))
        return sum(int(line.split()[0]) for each in polling for line in lines(f"{each}/schedstat")) / 1e9
    return 0


def status(pid: int, key: str) -> str:
    return next((line.split()[-1] for line in lines(f"/proc/{pid}/status") if line.startswith(f"{key}:")), "")


def own_pid(pid: int) -> int:
    """Returns the PID that the process sees for itself, which differs inside a container."""
    return int(status(pid, "NSpid") or pid)


def catches(pid: int, signal: int) -> bool:
    return bool(int(status(pid, "SigCgt") or "0", 16) >> (signal - 1) & 1)


def cpus(thread: int) -> list[int]:
    with contextlib.suppress(OSError, AttributeError):
        return sorted(os.sched_getaffinity(thread))
    return []
