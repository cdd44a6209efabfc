"""Keeps hosts that are one machine, such as containers, from measuring at the same time.

Their agents cannot see to that, since a machine's lock reaches only as far as its network namespace.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator


class MachineTurns:
    """Admits one job for each kernel, in order of arrival, so that its hosts' rounds meet the same drift."""

    def __init__(self) -> None:
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextlib.asynccontextmanager
    async def turn(self, boot_id: str) -> AsyncIterator[None]:
        """Without a boot id, there is no wait."""
        async with self._locks[boot_id] if boot_id else contextlib.nullcontext():
            yield
