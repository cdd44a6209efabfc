"""The machine's lock for calls that are no jobs, and so have no events to tell of their wait."""

from __future__ import annotations

import contextlib
from typing import AsyncIterator

from fleet_agent.host.machine_lock import hold_machine


class Turns:
    """A coordinator makes one such call at a time on a login, and asks for its place while that is under way."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}

    def place(self, login: str) -> int:
        """How many come before the login's call; 0 if it is not waiting."""
        return self._places.get(login, 0)

    @contextlib.asynccontextmanager
    async def hold_machine(self, login: str) -> AsyncIterator[int]:
        try:
            async with hold_machine(lambda ahead: self._places.update({login: ahead})) as lock:
                self._places.pop(login, None)
                yield lock
        finally:
            self._places.pop(login, None)
