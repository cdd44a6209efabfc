"""Chooses a server's port, and finds out who listens on it."""

from __future__ import annotations

import contextlib
import socket
from typing import Iterable, Iterator, NamedTuple

from fleet_agent.processes.claims import open_files

_LISTENING = "0A"
# Linux lists the listeners first, and a load may have left thousands of closed connections after them.
_MOST_OTHER_SOCKETS = 500
# The loopback address that reaches a listener, by its local address in /proc/net on a little-endian machine.
_LOOPBACK = {
    "0100007F": "127.0.0.1",
    "00000000": "127.0.0.1",
    "0000000000000000FFFF00000100007F": "127.0.0.1",
    "00000000000000000000000001000000": "::1",
    "00000000000000000000000000000000": "::1",
}


class Listener(NamedTuple):
    port: int
    # Empty if the socket cannot be reached over loopback.
    address: str
    is_own: bool


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def listeners(pids: Iterable[int]) -> list[Listener]:
    """Lists all listening TCP sockets, IPv4 first. One `is_own` if any of the processes holds it."""
    found = list(_listening())
    held = {target for pid in pids for _, target in open_files(pid)}
    return [Listener(port, _LOOPBACK.get(local, ""), f"socket:[{inode}]" in held) for local, port, inode in found]


def _listening() -> Iterator[tuple[str, int, str]]:
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as lines:
            others = 0
            for fields in map(str.split, lines):
                others += fields[3] != _LISTENING
                if others > _MOST_OTHER_SOCKETS:
                    break
                if fields[3] != _LISTENING:
                    continue
                local, _, port = fields[1].partition(":")
                yield local, int(port, 16), fields[9]
