"""Caches that keep work from being done twice: within one run, and from run to run."""

import asyncio
import contextlib
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class SharedTasks:
    """Runs work once for each key, and gives its result or exception to every cell and host that asks."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Future[Any]] = {}
        self.locks: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, key: tuple[str, Hashable], work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A key starts with the kind of work, so that the keys of different kinds cannot collide."""
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            # asyncio logs an exception that nobody retrieves, as happens when all callers have been cancelled.
            self._tasks[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        task: asyncio.Future[T] = self._tasks[key]
        # Cancelling one caller must not cancel the task for the others.
        return await asyncio.shield(task)

    async def run_as_own(self, key: tuple[str, Hashable], work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Like `run`, but cancelling the caller cancels the work, and waits until it has stopped."""
        async with self.locks[key]:
            if key not in self._tasks or self._tasks[key].cancelled():
                self._tasks[key] = asyncio.create_task(work())
            task: asyncio.Future[T] = self._tasks[key]
            return await task

    def forget_failures(self) -> None:
        """Lets the work that has failed so far run again, since the cause may have been a passing network fault."""
        for key, task in list(self._tasks.items()):
            if task.done() and (task.cancelled() or task.exception()):
                del self._tasks[key]


class DiskCache:
    """Keeps small JSON values in a folder. I/O errors are ignored, since a lost value only costs time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]

    def get(self, key: str) -> Any:
        try:
            return json.loads(self._path(key).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, key: str, value: Any) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            partial = self._path(key).with_suffix(f".{os.urandom(4).hex()}")
            partial.write_text(json.dumps(value))
            partial.replace(self._path(key))


def file_stamp(path: Path) -> list[int]:
    """Returns a value that changes whenever the file does."""
    try:
        stat = path.stat()
    except OSError:
        return []
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


async def wait_for_all(work: Iterable[Awaitable[T]]) -> list[T]:
    """Waits for all the work, and then raises the first error in list order, so the error does not depend on timing."""
    tasks = list(map(asyncio.ensure_future, work))
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
