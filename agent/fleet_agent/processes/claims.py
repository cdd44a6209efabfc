"""Finds what a process tree holds that a second copy of it could not share: ports, and files open for writing."""

from __future__ import annotations

import contextlib
import os
from typing import Iterable, Iterator

from fleet_agent.probe.process import lines

# The state in /proc/net of a socket that waits for others: listening for TCP, and unconnected for UDP.
_SERVING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}
_SPECIAL_FOLDERS = "/dev/", "/proc/", "/sys/"


def claims(pids: Iterable[int]) -> set[str]:
    """Returns texts such as "port 8000", and paths. A file that is only appended to, as a log is, can be shared."""
    found: set[str] = set()
    for pid in pids:
        sockets = set()
        for descriptor, target in open_files(pid):
            if target.startswith("socket:["):
                sockets.add(target[len("socket:[") : -1])
            elif is_ordinary_path(target) and os.path.isfile(target) and _overwrites(pid, descriptor):
                found.add(target)
        found.update(_ports(pid, sockets) if sockets else ())
    return found


def is_ordinary_path(path: str) -> bool:
    is_special = path.startswith(_SPECIAL_FOLDERS) and not path.startswith("/dev/shm/")
    return path.startswith("/") and not is_special


def open_files(pid: int) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield descriptor, os.readlink(f"/proc/{pid}/fd/{descriptor}")


def _overwrites(pid: int, descriptor: str) -> bool:
    fields = (line.split() for line in lines(f"/proc/{pid}/fdinfo/{descriptor}"))
    flags = next((int(words[1], 8) for words in fields if words[:1] == ["flags:"]), 0)
    return bool(flags & (os.O_WRONLY | os.O_RDWR)) and not flags & os.O_APPEND


def _ports(pid: int, sockets: set[str]) -> Iterator[str]:
    for table, serving in _SERVING.items():
        for fields in (line.split() for line in lines(f"/proc/{pid}/net/{table}")[1:]):
            if len(fields) > 9 and fields[3] == serving and fields[9] in sockets:
                yield f"port {int(fields[1].rpartition(':')[2], 16)}"
