"""Shares a suite's benchmarks out among the hosts of a pool. Any other host has a Sharing of its own."""

import asyncio
import math
from collections.abc import Callable, Collection, Coroutine, Sequence
from typing import Any

from fleet_coordinator.analysis.suites.hosts import HostSuite

# One pair of processes serves at most this many benchmarks. In a pool, a host takes less, so that all get some.
_MOST_AT_ONCE = 100


class Sharing:
    """A benchmark belongs to one host at a time, with all of its sides."""

    def __init__(self, hosts: int, earlier: Sequence[HostSuite]) -> None:
        """`earlier` is what the hosts had done before a resume."""
        self._hosts = hosts
        self._finished = {name: each.host for each in earlier for name in each.names if each.progress(name)[0]}
        self._earlier_family = sum(_family_of(each, self._finished) for each in earlier)
        self._owners: dict[str, str] = {}
        self._waiting: dict[str, None] = {}
        self._suspects: dict[str, int] = {}
        self._joined: set[str] = set()
        self._members: set[str] = set()
        # The members that have nothing to sweep, and those that have nothing to do at all.
        self._swept: set[str] = set()
        self._idle: set[str] = set()
        self._changed = asyncio.Event()
        self.ended = asyncio.Event()
        self.screened = len(self._finished)

    @property
    def family(self) -> int:
        """Counts the comparisons that are judged in plans of their own."""
        return self._earlier_family + sum(self._suspects.values())

    def window(self, suite: HostSuite) -> int:
        return _MOST_AT_ONCE if self._hosts == 1 else min(_MOST_AT_ONCE, math.ceil(len(suite.names) / 3 / self._hosts))

    def join(self, suite: HostSuite) -> list[str]:
        """Returns the benchmarks that the host has begun earlier, and that are still its own."""
        free = [name for name in suite.names if name not in self._finished and name not in self._owners]
        begun = [name for name in free if any(suite.progress(name))]
        self._waiting |= dict.fromkeys(free)
        self._members.add(suite.host)
        self._joined.add(suite.host)
        return self._assign(suite, begun)

    def claim(self, suite: HostSuite, most: int) -> list[str]:
        return self._assign(suite, self._claimable(suite)[: max(0, most)])

    def _claimable(self, suite: HostSuite) -> list[str]:
        return [name for name in suite.names if name in self._waiting] if self._waiting else []

    def _assign(self, suite: HostSuite, names: list[str]) -> list[str]:
        for name in names:
            del self._waiting[name]
            self._owners[name] = suite.host
        return names

    def suspect(self, name: str, comparisons: int) -> None:
        self._suspects[name] = comparisons

    def leave(self, suite: HostSuite) -> None:
        """Gives the others whatever the host has not finished."""
        self._members.discard(suite.host)
        for name in [name for name, host in self._owners.items() if host == suite.host]:
            if not (self.ended.is_set() or suite.is_finished(name)):
                self.screened -= not suite.is_open(name)
                self._waiting[name] = None
                self._suspects.pop(name, None)
                del self._owners[name]
        self._notify()

    async def all_swept(self, suite: HostSuite) -> bool:
        """Waits until the size of the family is known. Returns False as soon as there is more to sweep."""
        self._swept.add(suite.host)
        await self._until(lambda: bool(self._claimable(suite)) or self._members <= self._swept)
        if self._claimable(suite):
            self._swept.discard(suite.host)
        return suite.host in self._swept

    async def all_done(self, suite: HostSuite, family: int) -> bool:
        """Waits for the other members. Returns False as soon as one is lost, or has found further suspects."""

        def has_work() -> bool:
            return bool(self._claimable(suite)) or self.family > family

        self._idle.add(suite.host)
        await self._until(lambda: has_work() or self.ended.is_set() or self._members <= self._idle)
        if has_work() and not self.ended.is_set():
            self._idle.discard(suite.host)
            self._swept.discard(suite.host)
            return False
        self.ended.set()
        return True

    async def unless_needless(self, host: str, work: Coroutine[Any, Any, None]) -> None:
        """Ends a host's work if the others finish before it has joined, as when it waits in a scheduler's queue."""
        async with asyncio.TaskGroup() as tasks:
            working, ended = tasks.create_task(_caught(work)), tasks.create_task(self.ended.wait())
            await asyncio.wait([working, ended], return_when=asyncio.FIRST_COMPLETED)
            ended.cancel()
            if host not in self._joined:
                working.cancel()
        if not working.cancelled() and (error := working.result()):
            raise error

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], bool]) -> None:
        self._notify()
        while not condition():
            await self._changed.wait()


async def _caught(work: Coroutine[Any, Any, None]) -> Exception | None:
    """Keeps a host's error out of an ExceptionGroup."""
    try:
        await work
    except Exception as error:
        return error
    return None


def _family_of(suite: HostSuite, finished: Collection[str]) -> int:
    return sum(max(1, len(plan.plan.pairs)) for name, plan in suite.own_plans.items() if name in finished)
