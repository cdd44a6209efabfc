"""Runs blocking work off the event loop, in such a way that none of it outlives a cancelled job."""

from __future__ import annotations

import asyncio
from typing import Awaitable, Callable, Iterable, TypeVar

T = TypeVar("T")


async def in_thread(work: Callable[[], T], on_end: Callable[[], None] = lambda: None) -> T:
    """Even if it is cancelled, this waits for the work, which would otherwise write into the next job's folders.

    `on_end` is called before that wait, and can ask the work to stop.
    """
    future = asyncio.get_event_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(future)
    finally:
        on_end()
        await asyncio.wait([future])


async def together(steps: Iterable[Awaitable[object]]) -> None:
    """Runs the steps side by side. If one fails, the others are cancelled and awaited."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
