"""Marks and locks that hold across the nodes of a shared home, where flock may be absent or stay within one node.

A lease is a file whose name says what it is for and who holds it, and whose holder touches it every few seconds. Other
nodes take it for dead after a minute without that. Its own node can tell at once, by flock or by the holder's pid.
No name is ever used twice, so removing a dead lease cannot remove a live one.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import functools
import hashlib
import os
import random
import re
import threading
import time
from pathlib import Path

from fleet_proto.errors import DISK_FULL_ERRNOS
from fleet_proto.flocks import flock
from fleet_proto.machine_folder import LEASE_MINUTES

_RENEWAL_SECONDS = 10
_NAME = re.compile(r"(?P<purpose>.+)-(?P<machine>[0-9a-f]{8})\.(?P<pids>[0-9a-f]{8})\.(?P<pid>\d+)\.[0-9a-f]{8}")


class Lease:
    """Held from its making. On a disk too full for an empty file it holds nothing, so that `gc` still works there."""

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
            # Until it was locked, it looked dead.
            if self.path.exists():
                break
            os.close(descriptor)
        self._descriptor = descriptor
        _renewer().paths.add(self.path)

    @property
    def is_lost(self) -> bool:
        """Others took it for dead, as when this process was suspended."""
        return self._descriptor is not None and self.path.name not in os.listdir(self.path.parent)

    def release(self) -> None:
        if self._descriptor is not None:
            _renewer().paths.discard(self.path)
            # Closed first, since NFS keeps a removed file under another name for as long as it is open.
            os.close(self._descriptor)
            self._descriptor = None
        with contextlib.suppress(OSError):
            self.path.unlink()

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def holders(folder: Path, purpose: str) -> list[Path]:
    """The live leases for a purpose."""
    return [path for path in all_leases(folder) if purpose_of(path) == purpose and is_live(path)]


def all_leases(folder: Path) -> list[Path]:
    return [folder / name for name in os.listdir(folder) if _NAME.fullmatch(name)]


def purpose_of(lease: Path) -> str:
    return lease.name.rpartition("-")[0]


def try_alone(folder: Path, purpose: str) -> Lease | None:
    """None if another has a lease for this purpose. Of two that try at once, both may get None, and never both one."""
    lease = Lease(folder, purpose)
    if any(path != lease.path for path in holders(folder, purpose)):
        lease.release()
        return None
    return lease


def pause() -> float:
    """Between two tries. It varies, so that two that met do not meet again."""
    return random.uniform(0.05, 0.5)


async def alone(folder: Path, purpose: str) -> Lease:
    while True:
        lease = None if holders(folder, purpose) else try_alone(folder, purpose)
        if lease:
            return lease
        await asyncio.sleep(pause())


def is_live(lease: Path) -> bool:
    """Removes one that is not."""
    holder = _NAME.fullmatch(lease.name)
    if holder is None:
        return False
    try:
        # Opening it makes NFS ask the server for its times.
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
    """By the file server's clock, which also stamps the leases."""
    os.utime(folder)
    return folder.stat().st_mtime


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:  # A holder is this user's.
        return False
    return True


def _digest(*files: str, start: str) -> str:
    digest = hashlib.sha256(os.fsencode(start))
    for file in files:
        with contextlib.suppress(OSError):
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()[:8]


@functools.lru_cache(maxsize=None)
def _machine() -> str:
    return _digest("/etc/machine-id", start=os.uname().nodename)


@functools.lru_cache(maxsize=None)
def _pid_space() -> str:
    """Equal for processes to which a pid means the same."""
    return _digest("/proc/sys/kernel/random/boot_id", start=_machine() + _pid_namespace())


def _pid_namespace() -> str:
    with contextlib.suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return ""


class _Renewer:
    """A thread, since the event loop may be held up for long by a slow file server."""

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        threading.Thread(target=self._renew, daemon=True).start()

    def _renew(self) -> None:
        while True:
            time.sleep(_RENEWAL_SECONDS)
            for path in self.paths.copy():
                with contextlib.suppress(OSError):
                    os.utime(path)


@functools.lru_cache(maxsize=None)
def _renewer() -> _Renewer:
    return _Renewer()
