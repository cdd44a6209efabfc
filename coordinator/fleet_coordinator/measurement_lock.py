"""Keeps the coordinator from downloading, unpacking or resolving while a trial runs on its own machine."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator


class MeasurementLock:
    """Admits many heavy tasks or many rounds, but never both. Heavy tasks have priority, since they soon run out."""

    def __init__(self) -> None:
        self._holders: Counter[str] = Counter()
        self._released = asyncio.Event()

    @contextlib.asynccontextmanager
    async def heavy_work(self) -> AsyncIterator[None]:
        with self._holding("heavy work"):  # Counted while it waits, so that no new round begins.
            await self._wait_for_no("measuring")
            yield

    @contextlib.asynccontextmanager
    async def measuring(self) -> AsyncIterator[None]:
        await self._wait_for_no("heavy work")
        with self._holding("measuring"):
            yield

    async def _wait_for_no(self, kind: str) -> None:
        while self._holders[kind]:
            self._released.clear()
            await self._released.wait()

    @contextlib.contextmanager
    def _holding(self, kind: str) -> Iterator[None]:
        self._holders[kind] += 1
        try:
            yield
        finally:
            self._holders[kind] -= 1
            self._released.set()
