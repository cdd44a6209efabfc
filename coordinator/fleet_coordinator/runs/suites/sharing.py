"""Shares a suite's sweeps and confirmations out among the hosts of a pool. Any other host has a Sharing of its own."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fleet_coordinator.analysis.suites.hosts import HostSuite, Line
from fleet_coordinator.analysis.suites.results import furthest
from fleet_coordinator.hosts.patience import cut_short_by, never
from fleet_coordinator.runs.suites.likeness import check_same_packages
from fleet_coordinator.runs.suites.suspects import Suspect, to_profile
from fleet_proto.schema.records_pb2 import Plan

# One pair of processes serves at most this many benchmarks. In a pool, a host takes less, so that all get some.
_MOST_AT_ONCE = 100
_WINDOWS_A_MEMBER = 3
# A member whose link is down keeps its work for this long, even if another member is idle.
_GRACE_SECONDS = 5
# A member that lacks a cell waits this long for a better one. The others may be queued behind its own allocation.
_BETTER_MEMBER_SECONDS = 60


@dataclass(frozen=True)
class Confirmation:
    suspect: Suspect
    family: int
    is_profiled: bool
    # Its place among the suspects, and their number.
    number: int
    total: int


@dataclass
class _Member:
    suite: HostSuite
    # The number of lines of each benchmark that it can run.
    widths: dict[str, int]
    is_idle: bool = False


class Sharing:
    """A benchmark belongs to one host at a time, with all of its sides."""

    def __init__(self, hosts: Collection[str], earlier: Sequence[HostSuite], store: Callable[[Plan], None]) -> None:
        """`earlier` is what the hosts had done before a resume. `store` stores a plan whose family has grown."""
        self._size, self._store = len(hosts), store
        self._arriving = set(hosts)
        # Those of them that have come, but with a failed cell.
        self._lacking: set[str] = set()
        self._members: dict[str, _Member] = {}
        # The host whose packages all others must have.
        self._model = next((suite for suite in earlier if suite.plan.rounds), None)
        # The most lines that each benchmark has had on any host. A host with fewer gets no part in it.
        self._widths: dict[str, int] = {}
        # The benchmarks that wait for sweeps, each with the host that has begun it, if any.
        self._unswept: dict[str, str] = {}
        self._sweeping: dict[str, str] = {}
        self._suspects: dict[str, Suspect] = {}
        # The most comparisons that each benchmark has had under suspicion.
        self._comparisons: dict[str, int] = {}
        self._family = 0
        self._changed = asyncio.Event()
        self._has_ended = False
        for name, suite in furthest(earlier).items():
            self._recall(suite, name)

    def _recall(self, suite: HostSuite, name: str) -> None:
        lines = list(suite.lines(name))
        self._widths[name] = len(lines)
        if own := suite.own_plans.get(name):
            self._family = max(self._family, own.plan.family)
        if suite.is_open(name):
            self._unswept[name] = suite.host if any(line.screening.sweeps for line in lines) else ""
        elif suspect := [line for line in lines if line.screening.state == "suspect"]:
            self.suspect(suite, name, suspect)

    @contextlib.asynccontextmanager
    async def expecting(self, host: str) -> AsyncIterator[None]:
        """Holds all of a host's work. That is cancelled if the others finish before the host has joined them."""

        async def needless() -> None:
            await self._until(lambda: self._has_ended)
            if host not in self._arriving:
                await never()

        try:
            async with cut_short_by(needless):
                yield
        finally:
            self.leave(host)

    async def until_missed(self) -> None:
        """Returns when a member whose link has just gone down is no longer worth waiting for."""
        await asyncio.sleep(_GRACE_SECONDS)
        await self._until(lambda: any(member.is_idle for member in self._members.values()))

    async def join(self, suite: HostSuite) -> list[str] | None:
        """Returns the benchmarks that the host has begun earlier and still owns, or None if it is of no use.

        Raises HostError if its packages are not those of the other members.
        """
        widths = {name: width for name in suite.names if (width := len(list(suite.lines(name))))}
        if not widths or await self._is_outdone(suite):
            return None
        self._model = self._model or suite
        if self._model.host != suite.host:
            check_same_packages(suite, self._model)
        self._arriving.discard(suite.host)
        self._members[suite.host] = _Member(suite, widths)
        for name, width in widths.items():
            suspect, is_wider = self._suspects.get(name), width > self._widths.get(name, 0)
            self._widths[name] = max(width, self._widths.get(name, 0))
            is_own = suspect is not None and suspect.suite.host == suite.host
            if name not in self._sweeping and (is_own or (is_wider and not (suspect and suspect.is_running))):
                self._suspects.pop(name, None)
                self._unswept[name] = suite.host if is_own else self._unswept.get(name, "")
        self._notify()
        return self._assign(suite.host, [name for name in widths if self._unswept.get(name) == suite.host])

    async def _is_outdone(self, suite: HostSuite) -> bool:
        """Tells whether a member has cells that failed on this host."""

        def has_better() -> bool:
            return any(len(member.suite.cells) > len(suite.cells) for member in self._members.values())

        if len(suite.cells) == len(suite.plan.cells):
            return False
        self._lacking.add(suite.host)
        self._notify()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_BETTER_MEMBER_SECONDS):
                await self._until(lambda: has_better() or self._arriving <= self._lacking)
        return has_better()

    def leave(self, host: str) -> None:
        """Gives the others whatever the host has not finished."""
        self._arriving.discard(host)
        self._members.pop(host, None)
        for name in [name for name, owner in self._sweeping.items() if owner == host]:
            del self._sweeping[name]
            self._suspects.pop(name, None)
            self._unswept[name] = ""
        self._notify()

    def window(self, suite: HostSuite) -> int:
        share = math.ceil(len(suite.names) / _WINDOWS_A_MEMBER / self._size)
        return _MOST_AT_ONCE if self._size == 1 else min(_MOST_AT_ONCE, share)

    @property
    def unswept_share(self) -> float:
        """How many more benchmarks each member can expect."""
        return len(self._unswept) / max(1, len(self._members))

    def screened(self, suite: HostSuite) -> int:
        return max(0, len(suite.names) - len(self._unswept) - len(self._sweeping))

    def claim(self, suite: HostSuite, most: int) -> list[str]:
        """Hands out benchmarks to sweep. Those that another host has begun come last, since it may yet join."""
        names = sorted(self._claimable(self._members[suite.host]), key=lambda name: bool(self._unswept[name]))
        return self._assign(suite.host, names[:most])

    def _claimable(self, member: _Member) -> Iterator[str]:
        return (name for name in self._unswept if member.widths.get(name) == self._widths[name])

    def _assign(self, host: str, names: list[str]) -> list[str]:
        for name in names:
            del self._unswept[name]
            self._sweeping[name] = host
        return names

    def swept(self, name: str) -> None:
        if self._members[self._sweeping.pop(name)].widths[name] < self._widths[name]:
            self._suspects.pop(name, None)
            self._unswept[name] = ""

    def suspect(self, suite: HostSuite, name: str, lines: list[Line]) -> None:
        self._suspects[name] = Suspect.of(suite, name, lines)
        self._comparisons[name] = max(len(lines), self._comparisons.get(name, 0))

    async def next_work(self, suite: HostSuite, may_leave: bool) -> Confirmation | Literal["sweep"] | None:
        """Waits for a member's next work. Returns None at the end, or with `may_leave` once another stands by.

        Confirmations wait for all sweeps, which decide how many of them share the error.
        """
        member = self._members[suite.host]
        member.is_idle = True
        self._notify()
        try:
            while not self._has_ended:
                if self._is_all_swept():
                    self._share_error()
                    self._sweep_stranded()
                if any(self._claimable(member)):
                    return "sweep"
                if self._is_all_swept():
                    if suspects := self._confirmable(member):
                        return self._begin(member, suspects)
                    if all(each.is_idle and not self._confirmable(each) for each in self._members.values()):
                        self._has_ended = True
                        self._notify()
                    if self._has_ended or (may_leave and self._is_spare(member)):
                        break
                await self._changed.wait()
            return None
        finally:
            member.is_idle = False

    def _is_all_swept(self) -> bool:
        return not (self._sweeping or any(any(self._claimable(member)) for member in self._members.values()))

    def _share_error(self) -> None:
        """Gives every confirmation the present family. One that was finished may then need further rounds."""
        self._family = max(self._family, sum(self._comparisons.values()))
        for name, suspect in self._suspects.items():
            if (own := suspect.suite.own_plans.get(name)) and own.plan.family < self._family:
                own.plan.family = self._family
                self._store(own.plan)
                suspect.is_finished = suspect.suite.is_finished(name)
                suspect.tried_on.clear()

    def _sweep_stranded(self) -> None:
        """Has a suspect swept again if its host is absent, and its confirmation cannot move."""
        for name, suspect in list(self._suspects.items()):
            if not (suspect.is_finished or suspect.can_move or suspect.suite.host in self._members):
                del self._suspects[name]
                self._unswept[name] = suspect.suite.host
                self._notify()

    def _confirmable(self, member: _Member) -> list[Suspect]:
        """Returns a member's own suspects. If none is left and its budget allows, returns those it can take over."""
        suite, suspects = member.suite, self._suspects.values()
        left = [each for each in suspects if not (each.is_finished or each.is_running or suite.host in each.tried_on)]
        if own := [each for each in left if each.suite is suite]:
            return own
        fitting = (each for each in left if each.can_move and member.widths.get(each.name) == len(each.lines))
        free = [each for each in fitting if not (each.has_begun and each.suite.host in self._members)]
        return free if free and suite.spent_seconds < suite.budget_seconds else []

    def _begin(self, member: _Member, choices: list[Suspect]) -> Confirmation:
        suspect, suspects = min(choices, key=lambda each: each.rank), self._suspects.values()
        suspect.suite, suspect.is_running = member.suite, True
        suspect.tried_on.add(member.suite.host)
        number = sum(bool(each.is_finished or each.tried_on) for each in suspects)
        return Confirmation(suspect, self._family, suspect.name in to_profile(suspects), number, len(suspects))

    def confirmed(self, suspect: Suspect) -> None:
        """Ends a turn at a confirmation, whether or not it came to a verdict."""
        suspect.is_running, suspect.is_finished = False, suspect.suite.is_finished(suspect.name)

    def _is_spare(self, member: _Member) -> bool:
        """One idle member stays, to take over from any that is lost."""
        has_unfinished = any(each.suite is member.suite and not each.is_finished for each in self._suspects.values())
        return not has_unfinished and any(each.is_idle for each in self._members.values() if each is not member)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
