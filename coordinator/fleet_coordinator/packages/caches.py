"""Answers that are kept so as not to be worked out twice."""

import asyncio
import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Coroutine, Hashable
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Work that many cells and hosts may ask for at once, done a single time for each key."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            # Marks a failure as seen, in case all who asked have gone by then.
            self._tasks[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        # One host giving up must not cancel what others wait for.
        return await asyncio.shield(self._tasks[key])


class Notes:
    """Small JSON answers on disk. Losing one costs only time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]

    def get(self, key: str) -> Any:
        try:
            return json.loads(self._path(key).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, key: str, answer: Any) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            partial = self._path(key).with_suffix(f".{os.urandom(4).hex()}")
            partial.write_text(json.dumps(answer))
            partial.replace(self._path(key))


def stamp(path: Path) -> list[int]:
    """Changes whenever the file does."""
    try:
        stat = path.stat()
    except OSError:
        return []
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
