"""The machine's lock, which lets one job run at a time, in order of arrival, across all agents and users.

The lock is an abstract Unix socket, and so is each waiter's ticket. Such sockets need no world-writable file, and the
kernel frees them when their owner dies. A waiter connects to the sockets ahead of it, and wakes when the kernel resets
a connection because its socket has closed. Only the lock gives mutual exclusion; the tickets give the order.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import hashlib
import os
import re
import socket
import sys
import time
from typing import AsyncIterator, Callable

from fleet_agent.bridge import LOCK_VARIABLE
from fleet_agent.host.facts import boot_id

_ADDRESS = "\0fleet-machine-lock" + os.environ.get(LOCK_VARIABLE, "")
_FILE_WITHOUT_ABSTRACT_SOCKETS = "/tmp/fleet-machine.lock"
_BACKLOG = 4096
# Watching a ticket costs a connection. Tickets beyond this many are assumed to be open until the queue moves up.
_MOST_WATCHED = 32
# If the first waiter leaves the lock free for this long, it must be suspended, and the waiters behind it go first.
_SKIP_SECONDS = 2
_POLL_SECONDS = 0.05


def network_id() -> str:
    """Identifies this network namespace among those of all machines."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/net")
    return hashlib.sha256(f"{boot_id() or socket.gethostname()} {namespace}".encode()).hexdigest()[:16]


def lock_id() -> str:
    return hashlib.sha256(f"{network_id()} {_ADDRESS}".encode()).hexdigest()[:16]


@contextlib.asynccontextmanager
async def hold_machine(on_wait: Callable[[int], None]) -> AsyncIterator[int]:
    """Waits for the machine's lock, and yields its file descriptor.

    `on_wait` gets the number of jobs that come first, the holder included, and again whenever that number falls.
    """
    ahead = _tickets()
    lock = None if ahead else _try_lock()
    if lock is None:
        lock = await (_queue(ahead, on_wait) if sys.platform == "linux" else _poll(on_wait))
    try:
        yield lock
    finally:
        os.close(lock)


class WaitingCalls:
    """Tracks the places in the queue of gRPC calls that need the lock. Unlike jobs, they have no events to report one.

    A coordinator makes one such call at a time on each login, and meanwhile polls FindPlace.
    """

    def __init__(self) -> None:
        self._places: dict[str, int] = {}

    def place(self, login: str) -> int:
        """Returns how many jobs come before the login's call, or 0 if it is not waiting."""
        return self._places.get(login, 0)

    @contextlib.asynccontextmanager
    async def hold_machine(self, login: str) -> AsyncIterator[int]:
        try:
            async with hold_machine(lambda ahead: self._places.update({login: ahead})) as lock:
                self._places.pop(login, None)
                yield lock
        finally:
            self._places.pop(login, None)


def _tickets() -> list[str]:
    """Returns the addresses of all waiters' tickets, the earliest first."""
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="replace") as sockets:
        names = re.findall(rf"@({re.escape(_ADDRESS[1:])}-\d+-\w+)$", sockets.read(), re.MULTILINE)
        return sorted({f"\0{name}" for name in names})
    return []


def _listening(address: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(address)
        listener.listen(_BACKLOG)
        on_failure.pop_all()
    return listener


def _try_lock() -> int | None:
    if sys.platform != "linux":
        descriptor = os.open(_FILE_WITHOUT_ABSTRACT_SOCKETS, os.O_CREAT | os.O_RDONLY, 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor
    try:
        return _listening(_ADDRESS).detach()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return None
        raise


async def _queue(ahead: list[str], on_wait: Callable[[int], None]) -> int:
    """Waits behind the tickets `ahead`. They were listed before this waiter had one, so waiters cannot deadlock."""
    ticket = f"{_ADDRESS}-{time.monotonic_ns():020}-{os.urandom(4).hex()}"
    reported = sys.maxsize
    with _listening(ticket), contextlib.closing(_Watcher()) as watcher:
        while True:
            ahead = watcher.still_open(ahead)
            lock = None if ahead else _try_lock()
            if lock is not None:
                return lock
            is_held = watcher.is_open(_ADDRESS)
            place = len(ahead) + (1 if is_held else 0)
            if 0 < place < reported:
                reported = place
                on_wait(place)
            if not place:  # Another process has bound the lock's socket, but is not listening yet.
                await asyncio.sleep(_POLL_SECONDS)
            elif not await watcher.one_closes(None if is_held else _SKIP_SECONDS) and not watcher.is_open(_ADDRESS):
                del ahead[0]


async def _poll(on_wait: Callable[[int], None]) -> int:
    """Polls for the lock on systems that have no abstract sockets, and therefore no queue."""
    on_wait(0)
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        lock = _try_lock()
        if lock is not None:
            return lock


class _Watcher:
    """Tracks which of other processes' sockets are still open, without polling."""

    def __init__(self) -> None:
        self._loop = asyncio.get_event_loop()
        self._connections: dict[str, socket.socket] = {}
        self._changed = asyncio.Event()

    def is_open(self, address: str) -> bool:
        if address not in self._connections:
            connection = socket.socket(socket.AF_UNIX)
            connection.setblocking(False)
            status = connection.connect_ex(address)
            if status:
                connection.close()
                if status == errno.EAGAIN:  # The socket's backlog is full, so this socket has to be polled.
                    self._loop.call_later(_POLL_SECONDS, self._changed.set)
                return status == errno.EAGAIN
            self._connections[address] = connection
            self._loop.add_reader(connection, self._drop, address)
        return True

    def still_open(self, addresses: list[str]) -> list[str]:
        found: list[str] = []
        for address in addresses:
            if len(found) >= _MOST_WATCHED or self.is_open(address):
                found.append(address)
        return found

    async def one_closes(self, seconds: float | None) -> bool:
        """Waits for a watched socket to close. Returns False on a timeout."""
        self._changed.clear()
        # Before Python 3.12, wait_for may swallow a cancellation that comes together with the event.
        change = asyncio.ensure_future(self._changed.wait())
        try:
            await asyncio.wait([change], timeout=seconds)
        finally:
            change.cancel()
        return self._changed.is_set()

    def _drop(self, address: str) -> None:
        connection = self._connections.pop(address)
        self._loop.remove_reader(connection)
        connection.close()
        self._changed.set()

    def close(self) -> None:
        for address in list(self._connections):
            self._drop(address)
