"""The agent's life: one for each folder, on sockets that only its user can open, until it has long been idle."""

from __future__ import annotations

import asyncio
import contextlib
import marshal
import os
import signal
import sys
import time
from pathlib import Path

import grpc
import structlog

from fleet_agent.bridge import ALREADY_RUNNING, DOOR_SOCKET, GRPC_SOCKET, LOG_FILE
from fleet_agent.host import leases
from fleet_agent.host.folders import Folders, remove
from fleet_agent.host.logins import Login, Logins
from fleet_agent.logs import configure_logs
from fleet_agent.processes import warden
from fleet_agent.server import await_exit
from fleet_agent.server.jobs import Jobs
from fleet_agent.server.service import Service
from fleet_proto import protocol
from fleet_proto.schema.agent_pb2_grpc import add_AgentServicer_to_server

IDLE_SECONDS = 15 * 60
MAX_LOG_BYTES = 10 * 1024 * 1024

log = structlog.get_logger()


class Daemon:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        # The bridge starts an attached agent in a folder of its own, for its sockets.
        self._attached = not os.path.samefile(".", folders.agent)
        self._logins = Logins()
        self._jobs = Jobs(folders)
        self._stopping = asyncio.Event()
        # Held, so that whoever asked for the stop sees their connection close only when this process ends.
        self._stoppers: list[asyncio.StreamWriter] = []

    async def serve(self, held: list[leases.Lease]) -> None:
        """Ends the process, and gives up the leases just before."""
        for name in (GRPC_SOCKET, DOOR_SOCKET):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name)
        server = grpc.aio.server(options=protocol.CHANNEL_OPTIONS)
        add_AgentServicer_to_server(Service(self._folders, self._logins, self._jobs), server)
        server.add_insecure_port(f"unix:{GRPC_SOCKET}")
        await server.start()
        await asyncio.start_unix_server(self._answer_door, DOOR_SOCKET)
        asyncio.get_event_loop().add_signal_handler(signal.SIGTERM, self._stopping.set)
        log.info("agent started", pid=os.getpid(), python=sys.version.split()[0])

        await self._stay_while_needed()
        await self._jobs.abandon()
        for lease in held:
            lease.release()
        if self._attached:
            remove(os.getcwd())
        log.info("agent stopped")
        os._exit(0)

    @property
    def _busy(self) -> bool:
        return bool(self._logins) or self._jobs.running

    async def _stay_while_needed(self) -> None:
        needed = time.monotonic()
        # Without its socket nobody can reach this agent again, so deleting the folder ends it too.
        while not self._stopping.is_set() and os.path.exists(DOOR_SOCKET) and time.monotonic() < needed + IDLE_SECONDS:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 5)
            if self._busy:
                needed = time.monotonic()

    async def _answer_door(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A bridge hands over its login's variables here, so that they never cross the network or touch a disk."""
        with contextlib.suppress(OSError, EOFError):
            request = marshal.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4), "big")))
            if request["command"] == "stop":
                if await self._becomes_idle():
                    writer.write(b"stopping\n")
                    self._stop(writer)
                    return
                writer.write(b"busy\n")
            elif not self._stopping.is_set():
                with self._logins.entered(Login(request["variables"], request["cpus"])) as token:
                    writer.write(token.encode() + b"\n")
                    await reader.read()
        if self._attached:
            self._stop(writer)
        else:
            writer.close()

    def _stop(self, waiting: asyncio.StreamWriter) -> None:
        self._stoppers.append(waiting)
        self._stopping.set()

    async def _becomes_idle(self) -> bool:
        """Allows a moment for the bridge of a command that has only just ended."""
        for _ in range(40):
            if not self._busy:
                return True
            await asyncio.sleep(0.05)
        return False


async def _serve(folders: Folders, held: list[leases.Lease]) -> None:
    await Daemon(folders).serve(held)


def main(folder: str, uv: str) -> None:
    """Its sockets go into the working folder."""
    os.umask(0o077)
    only_one = leases.try_alone(Path.cwd(), "serving")
    if only_one is None:
        sys.exit(ALREADY_RUNNING)
    held = [only_one, await_exit.mark(Path(folder))]
    if os.path.getsize(os.path.join(folder, LOG_FILE)) > MAX_LOG_BYTES:
        os.truncate(os.path.join(folder, LOG_FILE), 0)
    warden.adopt_orphans()
    configure_logs()
    asyncio.run(_serve(Folders.create(Path(folder), Path(uv)), held))
