"""Ends a wait for a host once there is no more reason to wait."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable


async def never() -> None:
    await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def cut_short_by(reason: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Cancels the block when `reason` returns, and goes on after the block."""
    deadline = asyncio.timeout(None)

    async def watch() -> None:
        await reason()
        deadline.reschedule(0)

    try:
        async with deadline:
            watching = asyncio.create_task(watch())
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
