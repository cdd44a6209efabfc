"""One thing at a time on a machine, in order of arrival, whichever agent or user asks.

The lock is an abstract socket, and so is each waiter's ticket. These need no file that all users can write, and the
kernel frees them when their owner dies. A waiter sleeps in the backlog of the sockets that come before it, because
the kernel resets those connections when the socket closes. Only the lock excludes; the tickets just give the order.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import os
import re
import socket
import sys
import time
from typing import AsyncIterator, Callable

_ADDRESS = "\0fleet-machine-lock"
_FILE_WITHOUT_ABSTRACT_SOCKETS = "/tmp/fleet-machine.lock"
_BACKLOG = 4096
# Each costs a connection. Those further back are taken to be alive until the queue moves up.
_MOST_WATCHED = 32
# A waiter that leaves the machine free for this long is suspended, and those behind it go first.
_TURN_SECONDS = 2
_POLL_SECONDS = 0.05


@contextlib.asynccontextmanager
async def hold_machine(on_wait: Callable[[int], None] = lambda _: None) -> AsyncIterator[int]:
    """Yields the descriptor that is the lock.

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


def _tickets() -> list[str]:
    """The addresses of all who wait, the earliest first."""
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
    """`ahead` was listed before this ticket existed, so no two waiters can wait for each other."""
    ticket = f"{_ADDRESS}-{time.monotonic_ns():020}-{os.urandom(4).hex()}"
    told = sys.maxsize
    with _listening(ticket), contextlib.closing(_Watcher()) as watcher:
        while True:
            ahead = watcher.still_open(ahead)
            lock = None if ahead else _try_lock()
            if lock is not None:
                return lock
            is_held = watcher.is_open(_ADDRESS)
            place = len(ahead) + is_held
            if 0 < place < told:
                told = place
                on_wait(place)
            if not place:  # Somebody has bound the lock, and is about to listen on it.
                await asyncio.sleep(_POLL_SECONDS)
            elif not await watcher.one_closes(None if is_held else _TURN_SECONDS) and not watcher.is_open(_ADDRESS):
                del ahead[0]


async def _poll(on_wait: Callable[[int], None]) -> int:
    """Without abstract sockets there is no queue."""
    on_wait(0)
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        lock = _try_lock()
        if lock is not None:
            return lock


class _Watcher:
    """Knows which of other processes' sockets are still open, without polling."""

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
                if status == errno.EAGAIN:  # Its backlog is full, so it has to be asked again.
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
        """False if none has in that time."""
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
