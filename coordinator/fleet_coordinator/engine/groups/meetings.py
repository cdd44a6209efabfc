"""Takes all members of a group through one trial: the address, the start, the window and the end."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable, Sequence
from typing import TypeVar

from fleet_coordinator.engine.groups.endings import Ending, agreed_ending
from fleet_coordinator.engine.groups.members import Member
from fleet_proto.errors import HostError
from fleet_proto.schema.agent_pb2 import Meeting

T = TypeVar("T")

# After one member has failed, the others get this long to end by themselves. The first to fail may be only a victim.
_GRACE_SECONDS = 2


class Unreachable(HostError):
    """A member cannot connect to the first one."""


async def all_or_none(work: Iterable[Awaitable[T]]) -> list[T]:
    """Does all the work at once. The first error cancels the rest, and is raised once that has stopped."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Conductor:
    def __init__(self, members: Sequence[Member]) -> None:
        """`members` are in the order of their ranks."""
        self._members = members
        # The first member's address in the last trial. Trying the others again could cost a timeout each time.
        self._address = ""

    async def conduct(self, trial: int, has_window: bool) -> None:
        first, *others = self._members
        offer, *_ = await all_or_none(member.reach(trial, Meeting.STAGE_READY) for member in self._members)
        start = Meeting(stage=Meeting.STAGE_START, addresses=[await self._find_address(trial, offer)], port=offer.port)
        # The first member must stop listening on the port before any other's program tries it.
        await first.cue(trial, start)
        await all_or_none(member.cue(trial, start) for member in others)
        endings: dict[Member, Meeting] = {}
        has_ended = asyncio.Event()

        async def await_ending(member: Member) -> None:
            endings[member] = await member.reach(trial, Meeting.STAGE_END)
            if len(endings) == len(self._members):
                has_ended.set()
            elif [each for each, ending in endings.items() if ending.HasField("failure")] == [member]:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(has_ended.wait(), _GRACE_SECONDS)
                await self._cue_all(trial, Meeting(stage=Meeting.STAGE_STOP))

        relays = [self._relay(trial, stage) for stage in (Meeting.STAGE_OPEN, Meeting.STAGE_CLOSE)]
        await all_or_none([*map(await_ending, self._members), *relays, self._release(trial)])
        ended = [Ending(member.rank, member.title, own) for member, own in endings.items()]
        await self._cue_all(trial, agreed_ending(ended, has_window))

    async def _cue_all(self, trial: int, meeting: Meeting) -> None:
        await all_or_none(member.cue(trial, meeting) for member in self._members)

    async def _find_address(self, trial: int, offer: Meeting) -> str:
        """Returns the first of the offered addresses that all members reach."""
        first, *others = self._members
        offer.stage = Meeting.STAGE_CHECK
        if self._address in offer.addresses:
            offer.addresses[:] = [self._address]
        await all_or_none(member.cue(trial, offer) for member in others)
        checks = await all_or_none(member.reach(trial, Meeting.STAGE_CHECK) for member in others)
        common = (address for address in offer.addresses if all(address in check.addresses for check in checks))
        self._address = next(common, "")
        if not self._address:
            member, check = min(zip(others, checks, strict=True), key=lambda each: len(each[1].addresses))
            where = " at an address that the others reach" if check.addresses else ""
            raise Unreachable(
                f"{member.title} cannot reach {first.title}{where}",
                "let the members connect to each other, or name an open MASTER_ADDR and MASTER_PORT under `env`",
                check.refusals or ["the first member has no IPv4 address beyond its loopback"],
            )
        return self._address

    async def _relay(self, trial: int, stage: Meeting.Stage.ValueType) -> None:
        """Tells all members once any has reached the stage."""
        is_told = False

        async def pass_on(member: Member) -> None:
            nonlocal is_told
            if (await member.reach(trial, stage)).stage == stage and not is_told:
                is_told = True
                await self._cue_all(trial, Meeting(stage=stage))

        await all_or_none(map(pass_on, self._members))

    async def _release(self, trial: int) -> None:
        for stage in (Meeting.STAGE_ASKED, Meeting.STAGE_MEASURED):
            await all_or_none(member.reach(trial, stage) for member in self._members)
            await self._cue_all(trial, Meeting(stage=stage))
