"""A job's numbered events, kept on disk so that a stream can resume from any number."""

from __future__ import annotations

import asyncio
import contextlib
import struct
import time
from pathlib import Path
from typing import AsyncIterator, Iterator

from fleet_proto.schema.agent_pb2 import Event

_LENGTH = struct.Struct(">I")


class Spool:
    """Records the events of a job that this process runs. They stay in memory too, so a full disk loses none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._events: list[Event] = []
        self._grown = asyncio.Event()
        self.on_disk = True

    def add(self, event: Event) -> None:
        event.number = len(self._events) + 1
        event.time = time.time()
        self._events.append(event)
        if self.on_disk:
            data = event.SerializeToString()
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    file.write(_LENGTH.pack(len(data)) + data)
            except OSError:
                self.on_disk = False
        self._grown.set()
        self._grown = asyncio.Event()

    async def follow(self, after: int) -> AsyncIterator[Event]:
        while True:
            while after < len(self._events):
                yield self._events[after]
                after += 1
            if self._events and self._events[-1].HasField("finished"):
                return
            await self._grown.wait()


def read_spool(path: Path) -> Iterator[Event]:
    """Yields a spool's complete events. A crash may have truncated the file, or a power loss padded it with zeros."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        while True:
            header = file.read(_LENGTH.size)
            length = _LENGTH.unpack(header)[0] if len(header) == _LENGTH.size else 0
            data = file.read(length)
            if not length or len(data) < length:
                return
            yield Event.FromString(data)
