"""What /proc tells of another process. One that has gone gives empty answers."""

from __future__ import annotations

import contextlib
import os
import re

from fleet_agent.probe.process import lines

# By the kernel function in which a thread sleeps.
_SLEEPS = (
    ("lock", "futex"),
    ("sleep", "nanosleep|hrtimer"),
    ("child", "do_wait|sigsuspend"),
    ("io", "poll|select|pipe|sk_|sock|unix|io_"),
)
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


def words(pid: int) -> list[str]:
    return "\n".join(lines(f"/proc/{pid}/cmdline")).split("\0")[:-1]


def program(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return ""


def is_python(pid: int) -> bool:
    """Its file is hidden where ptrace is forbidden, and is the emulator's under one."""
    names = map(os.path.basename, (program(pid), *words(pid)[:1]))
    return any(re.fullmatch(r"(platform-)?python[\d.]*[dmt]*", name) for name in names)


def name(pid: int) -> str:
    """For Python, with its script or module. Its other arguments may hold secrets."""
    given = words(pid)
    own = os.path.basename(given[0] if given else program(pid))
    for word in given[1:] if is_python(pid) else []:
        if word == "-c" or not word.startswith("-"):
            return f"{own} {os.path.basename(word)}"
    return own


def rank(pid: int) -> str:
    variables = dict(entry.partition("=")[::2] for entry in "\n".join(lines(f"/proc/{pid}/environ")).split("\0"))
    return next((variables[each] for each in _RANKS if variables.get(each, "").isdigit()), "")


def stat(pid: int) -> list[str]:
    """From its state on, which is the third field."""
    return "".join(lines(f"/proc/{pid}/stat")).rpartition(")")[2].split()


def parent(pid: int) -> int:
    return int((stat(pid) or ["", "0"])[1])


def state(pid: int) -> str:
    """Of its main thread: "running", "ended", or what it sleeps on."""
    letter = "".join(stat(pid)[:1])
    if letter != "S":
        return {"D": "io", "Z": "ended", "": "ended"}.get(letter, "running")
    place = "".join(lines(f"/proc/{pid}/wchan"))
    return next((kind for kind, pattern in _SLEEPS if re.search(pattern, place)), "other")


def status(pid: int, key: str) -> str:
    return next((line.split()[-1] for line in lines(f"/proc/{pid}/status") if line.startswith(f"{key}:")), "")


def own_pid(pid: int) -> int:
    """As it knows itself, which differs inside a container."""
    return int(status(pid, "NSpid") or pid)


def catches(pid: int, signal: int) -> bool:
    return bool(int(status(pid, "SigCgt") or "0", 16) >> (signal - 1) & 1)


def cpus(thread: int) -> list[int]:
    with contextlib.suppress(OSError, AttributeError):
        return sorted(os.sched_getaffinity(thread))
    return []
