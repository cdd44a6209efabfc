"""The link between one member's trial and the rest of its group, which goes through the coordinator."""

from __future__ import annotations

import asyncio
from typing import Callable

from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Meeting


class Mailbox:
    """Keeps one message for each stage."""

    def __init__(self) -> None:
        self._messages: dict[Meeting.Stage.ValueType, Meeting] = {}
        self._changed = asyncio.Event()
        self._is_closed = False

    def put(self, meeting: Meeting) -> None:
        self._messages.setdefault(meeting.stage, meeting)
        self._wake()

    def close(self) -> None:
        self._is_closed = True
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def get(self, *stages: Meeting.Stage.ValueType) -> Meeting:
        """Waits for a message of any of these stages. If there are several, returns that of the first named."""
        while self._messages.keys().isdisjoint(stages):
            if self._is_closed:
                raise FleetError("the member's job has ended", "`fleet logs` may say why")
            await self._changed.wait()
        return next(self._messages[stage] for stage in stages if stage in self._messages)


class Peers:
    def __init__(self) -> None:
        self.reached, self.cues = Mailbox(), Mailbox()
        # Called once the trial's program has been started.
        self.on_launch: Callable[..., None] = lambda execution: None

    async def meet(self, arrival: Meeting, cue: Meeting.Stage.ValueType) -> Meeting:
        self.reached.put(arrival)
        return await self.cues.get(cue)

    async def until_all_reach(self, stage: Meeting.Stage.ValueType) -> None:
        await self.meet(Meeting(stage=stage), stage)
