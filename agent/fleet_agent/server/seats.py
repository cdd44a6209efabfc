"""The rounds that this agent runs as a member of a group, and the coordinator's cues for them."""

from __future__ import annotations

import asyncio
import contextlib
import os
from typing import AsyncIterator, Awaitable, Callable, Iterator

from fleet_agent.trials.peers import Peers
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Cue, Job

_LOGIN_POLL_SECONDS = 0.2


class Seats:
    def __init__(self) -> None:
        self._peers: dict[tuple[str, str], list[Peers]] = {}

    @contextlib.contextmanager
    def taken(self, job: Job) -> Iterator[list[Peers]]:
        """Yields the link to the group for each of the job's trials."""
        key = job.name.run, job.name.job
        self._peers[key] = [Peers() for _ in job.round.trials]
        try:
            yield self._peers[key]
        finally:
            for peers in self._peers.pop(key):
                peers.reached.close()

    def peers_for(self, cue: Cue) -> Peers:
        trials = self._peers.get((cue.name.run, cue.name.job), [])
        if cue.trial >= len(trials):
            raise FleetError("the member's job has ended", "`fleet logs` may say why")
        return trials[cue.trial]


@contextlib.asynccontextmanager
async def without_lock() -> AsyncIterator[int]:
    """Stands in for the machine's lock while another member on this machine holds it."""
    with open(os.devnull) as stand_in:
        yield stand_in.fileno()


async def cancel_with_login(
    task: asyncio.Future[None], is_logged_in: Callable[[], bool], cancel: Callable[[], Awaitable[None]]
) -> None:
    """Without its coordinator, a member would hold the machine while it waits for a cue that never comes."""
    while not task.done() and is_logged_in():
        await asyncio.wait([task], timeout=_LOGIN_POLL_SECONDS)
    await cancel()
