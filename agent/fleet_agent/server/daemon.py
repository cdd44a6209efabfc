"""The agent's process. One serves each folder, on sockets that only its user can open, and exits when long idle."""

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

from fleet_agent.bridge import ALREADY_RUNNING, CONTROL_SOCKET, GRPC_SOCKET, LOG_FILE
from fleet_agent.host import leases
from fleet_agent.host.folders import Folders, remove
from fleet_agent.host.logins import Login, Logins
from fleet_agent.logs import configure_logs
from fleet_agent.processes import warden
from fleet_agent.server.jobs import Jobs
from fleet_agent.server.service import Service
from fleet_proto import protocol
from fleet_proto.machine_folder import IN_USE
from fleet_proto.schema.agent_pb2_grpc import add_AgentServicer_to_server

IDLE_SECONDS = 15 * 60
MAX_LOG_BYTES = 10 * 1024 * 1024

log = structlog.get_logger()


class Daemon:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        # The bridge starts an attached agent in a private folder, which holds only that agent's sockets.
        self._attached = not os.path.samefile(".", folders.agent)
        self._logins = Logins()
        self._jobs = Jobs(folders)
        self._stopping = asyncio.Event()
        # The connections that asked for a stop stay open: the bridge takes their closing as this process's exit.
        self._stoppers: list[asyncio.StreamWriter] = []

    async def serve(self, held: list[leases.Lease]) -> None:
        """Serves until the agent is stopped or idle. Then releases the `held` leases and exits the process."""
        for name in (GRPC_SOCKET, CONTROL_SOCKET):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name)
        server = grpc.aio.server(options=protocol.CHANNEL_OPTIONS)
        add_AgentServicer_to_server(Service(self._folders, self._logins, self._jobs), server)
        server.add_insecure_port(f"unix:{GRPC_SOCKET}")
        await server.start()
        await asyncio.start_unix_server(self._answer_control, CONTROL_SOCKET)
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
        deadline = time.monotonic() + IDLE_SECONDS
        # Without its socket nobody can reach this agent again, so it also exits when its folder is deleted.
        while not self._stopping.is_set() and os.path.exists(CONTROL_SOCKET) and time.monotonic() < deadline:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 5)
            if self._busy:
                deadline = time.monotonic() + IDLE_SECONDS

    async def _answer_control(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers "stop" or "login". A login's variables come this way, and so never touch the network or a disk."""
        with contextlib.suppress(OSError, EOFError):
            request = marshal.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4), "big")))
            if request["command"] == "stop":
                if await self._becomes_idle():
                    writer.write(b"stopping\n")
                    self._stop(writer)
                    return
                writer.write(b"busy\n")
            elif not self._stopping.is_set():
                with self._logins.register(Login(request["variables"], request["cpus"])) as token:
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
        """Waits up to two seconds, since the bridge of a command that has just ended may still be connected."""
        for _ in range(40):
            if not self._busy:
                return True
            await asyncio.sleep(0.05)
        return False


async def _serve(folders: Folders, held: list[leases.Lease]) -> None:
    # Before Python 3.10, the daemon's asyncio.Event must be made inside the running loop.
    await Daemon(folders).serve(held)


def main(folder: str, uv: str) -> None:
    """Runs the agent that is installed in `folder`, with its sockets in the working folder."""
    os.umask(0o077)
    serving = leases.try_alone(Path.cwd(), "serving")
    if serving is None:
        sys.exit(ALREADY_RUNNING)
    held = [serving, leases.Lease(Path(folder), IN_USE)]
    if os.path.getsize(os.path.join(folder, LOG_FILE)) > MAX_LOG_BYTES:
        os.truncate(os.path.join(folder, LOG_FILE), 0)
    warden.adopt_orphans()
    configure_logs()
    asyncio.run(_serve(Folders.create(Path(folder), Path(uv)), held))
