"""The coordinator does no heavy work while its own machine measures."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class MeasurementLock:
    """Any number of heavy tasks, or any number of rounds, but never both. Heavy work goes first, since it ends."""

    def __init__(self) -> None:
        self._heavy = 0
        self._measuring = 0
        self._no_heavy = asyncio.Event()
        self._no_measuring = asyncio.Event()
        self._update()

    def _update(self) -> None:
        for count, event in ((self._heavy, self._no_heavy), (self._measuring, self._no_measuring)):
            if count:
                event.clear()
            else:
                event.set()

    @contextlib.asynccontextmanager
    async def heavy_work(self) -> AsyncIterator[None]:
        self._heavy += 1
        self._update()
        try:
            await self._no_measuring.wait()
            yield
        finally:
            self._heavy -= 1
            self._update()

    @contextlib.asynccontextmanager
    async def measuring(self) -> AsyncIterator[None]:
        while self._heavy:
            await self._no_heavy.wait()
        self._measuring += 1
        self._update()
        try:
            yield
        finally:
            self._measuring -= 1
            self._update()
