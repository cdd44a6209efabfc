"""One thing at a time on a machine, whichever agent or user asks."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import os
import socket
import sys
from typing import AsyncIterator, Callable

# An abstract socket needs no file that all users can write, and is freed when its holder dies.
_ADDRESS = "\0fleet-machine-lock"
_FILE_WITHOUT_ABSTRACT_SOCKETS = "/tmp/fleet-machine.lock"


@contextlib.asynccontextmanager
async def hold_machine(on_wait: Callable[[], None] = lambda: None) -> AsyncIterator[int]:
    """Yields the descriptor that is the lock. `on_wait` is called once if somebody else has it."""
    lock = _try_lock()
    if lock is None:
        on_wait()
    while lock is None:
        await _released()
        lock = _try_lock()
    try:
        yield lock
    finally:
        os.close(lock)


def _try_lock() -> int | None:
    if sys.platform != "linux":
        descriptor = os.open(_FILE_WITHOUT_ABSTRACT_SOCKETS, os.O_CREAT | os.O_RDONLY, 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor
    with socket.socket(socket.AF_UNIX) as holder:
        try:
            holder.bind(_ADDRESS)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return None
            raise
        holder.listen(512)
        return holder.detach()


async def _released() -> None:
    """Sleep in the holder's queue of connections, which the kernel resets when the holder lets go."""
    loop = asyncio.get_event_loop()
    with socket.socket(socket.AF_UNIX) as waiter:
        waiter.setblocking(False)
        try:
            waiter.connect(_ADDRESS)
        except OSError:
            await asyncio.sleep(0.05)
            return
        reset = asyncio.Event()
        loop.add_reader(waiter, reset.set)
        try:
            await reset.wait()
        finally:
            loop.remove_reader(waiter)
