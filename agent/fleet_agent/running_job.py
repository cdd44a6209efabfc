"""What a job of any kind can do while it holds the machine: report events, and return files to the coordinator."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Callable, Iterable

from fleet_agent.errands import Errands
from fleet_agent.host import file_cache
from fleet_agent.host.folders import Folders
from fleet_proto.errors import as_text
from fleet_proto.schema.agent_pb2 import Event, File, Job


@dataclass(frozen=True)
class RunningJob:
    request: Job
    folders: Folders
    # The descriptor of the machine's lock, which each process tree of the job holds too.
    lock: int
    emit: Callable[[Event], None]
    # Present if some trial's load comes from another host.
    errands: Errands | None = None

    async def return_file(self, name: str, blocks: Iterable[bytes]) -> File:
        """Stores a file in the cache and reserves it for the job's run. `blocks` is read in another thread.

        The caller announces the file by putting the result into any File field of an event's body. The coordinator can
        then fetch it, and `fleet gc` keeps it for as long as the event (see `protocol.returned_files`).
        """
        run = self.request.name.run
        file = await asyncio.get_event_loop().run_in_executor(None, file_cache.store, self.folders, run, blocks)
        file.path = as_text(name)
        return file
