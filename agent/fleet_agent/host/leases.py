"""Locks and in-use markers for nodes that share a home folder, where flock may be missing or local to one node.

A lease is a file whose name gives its purpose and its holder. The holder touches the file every few seconds, and other
nodes treat a lease as dead after a minute without a touch. The holder's node can tell at once, by flock or by the PID.
No name is ever used twice, so removing a dead lease cannot remove a live one.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import fnmatch
import functools
import os
import random
import re
import threading
import time
from pathlib import Path

from fleet_agent.host.facts import boot_id, read_text, short_hash
from fleet_proto.errors import DISK_FULL_ERRNOS
from fleet_proto.flocks import flock
from fleet_proto.machine_folder import LEASE, LEASE_MINUTES

_RENEWAL_SECONDS = 10
_NAME = re.compile(r".+-(?P<machine>[0-9a-f]{8})\.(?P<pids>[0-9a-f]{8})\.(?P<pid>\d+)\.[0-9a-f]{8}")


class Lease:
    """Acquired on construction. If the disk is too full for the file, nothing is held, so that `gc` still works."""

    def __init__(self, folder: Path, purpose: str) -> None:
        self._descriptor: int | None = None
        while True:
            self.path = folder / f"{purpose}-{_machine()}.{_pid_space()}.{os.getpid()}.{os.urandom(4).hex()}"
            try:
                descriptor = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
            except OSError as error:
                if error.errno not in DISK_FULL_ERRNOS:
                    raise
                return
            flock(descriptor, fcntl.LOCK_EX)
            # Before the flock, another process may have taken the file for a dead lease and removed it.
            if self.path.exists():
                break
            os.close(descriptor)
        self._descriptor = descriptor
        _held().add(self.path)

    @property
    def is_lost(self) -> bool:
        """Whether another process removed this lease as dead, which happens if this process was suspended."""
        return self._descriptor is not None and self.path.name not in os.listdir(self.path.parent)

    def release(self) -> None:
        if self._descriptor is not None:
            _held().discard(self.path)
            # Close before removing, since NFS keeps a removed file under another name for as long as it is open.
            os.close(self._descriptor)
            self._descriptor = None
        with contextlib.suppress(OSError):
            self.path.unlink()

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def holders(folder: Path, purpose: str) -> list[Path]:
    """Returns the live leases for a purpose, or for all purposes if it is "*". Removes the dead ones."""
    return [folder / name for name in fnmatch.filter(os.listdir(folder), purpose + LEASE) if is_live(folder / name)]


def purpose_of(lease: Path) -> str:
    return lease.name.rpartition("-")[0]


def try_alone(folder: Path, purpose: str) -> Lease | None:
    """Returns an exclusive lease, or None if the purpose has a holder. Two simultaneous callers may both get None."""
    lease = Lease(folder, purpose)
    if any(path != lease.path for path in holders(folder, purpose)):
        lease.release()
        return None
    return lease


def retry_delay() -> float:
    """Returns the seconds to wait before another try. They are random, so that two callers do not collide again."""
    return random.uniform(0.05, 0.5)


async def alone(folder: Path, purpose: str) -> Lease:
    """Waits for an exclusive lease."""
    while True:
        lease = None if holders(folder, purpose) else try_alone(folder, purpose)
        if lease:
            return lease
        await asyncio.sleep(retry_delay())


def is_live(lease: Path) -> bool:
    """Tells whether a lease's holder is alive, and removes the lease if not."""
    holder = _NAME.fullmatch(lease.name)
    if holder is None:
        return False
    try:
        # Opening the file makes NFS fetch fresh timestamps from the server.
        with lease.open("rb") as file:
            is_unlocked = holder["machine"] == _machine() and flock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
            has_ended = holder["pids"] == _pid_space() and not _exists(int(holder["pid"]))
            if is_unlocked or has_ended or _now(lease.parent) > os.fstat(file.fileno()).st_mtime + 60 * LEASE_MINUTES:
                lease.unlink()
                return False
    except BlockingIOError:
        return True
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return False
    return True


def _now(folder: Path) -> float:
    """Returns the time by the file server's clock, which also sets the leases' timestamps."""
    os.utime(folder)
    return folder.stat().st_mtime


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:  # Also for EPERM: holders run as this user, so another user's process has reused the PID.
        return False
    return True


@functools.lru_cache(maxsize=None)
def _machine() -> str:
    return short_hash(os.uname().nodename + read_text("/etc/machine-id"))


@functools.lru_cache(maxsize=None)
def _pid_space() -> str:
    """Returns an id that two processes share only if they see the same PIDs: same machine, boot and namespace."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return short_hash(_machine() + boot_id() + namespace)


@functools.lru_cache(maxsize=None)
def _held() -> set[Path]:
    """Returns this process's leases. A thread touches them, since a slow file server can block the event loop."""
    paths: set[Path] = set()

    def renew() -> None:
        while True:
            time.sleep(_RENEWAL_SECONDS)
            for path in paths.copy():
                with contextlib.suppress(OSError):
                    os.utime(path)

    threading.Thread(target=renew, daemon=True).start()
    return paths
