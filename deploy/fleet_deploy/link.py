"""Carries gRPC over the stdin and stdout of the bridge, the process on the host that relays to the agent.

gRPC connects only to sockets, so the coordinator listens on a private Unix socket and relays its bytes to the bridge.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import tempfile
from shlex import quote

import grpc

from fleet_deploy.shell import LinkBroke, Shell, ShellEnded
from fleet_proto import protocol
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Done
from fleet_proto.schema.agent_pb2_grpc import AgentStub

_MAX_TEMP_PATH_LENGTH = 70
_MAX_UNANSWERED_PINGS = 3


def socket_folder() -> str:
    """Makes a private folder whose path is short enough for a Unix socket."""
    for place in (os.environ.get("TMPDIR", ""), "/tmp"):
        if place and len(os.path.abspath(place)) <= _MAX_TEMP_PATH_LENGTH:
            with contextlib.suppress(OSError):
                return tempfile.mkdtemp(prefix="fleet-", dir=os.path.abspath(place))
    return tempfile.mkdtemp(prefix="fleet-", dir="/dev/shm")  # `fleet gc` must work when the disk is full.


class Link:
    """One connection to an agent. After the connection is lost, every gRPC call fails with UNAVAILABLE."""

    def __init__(self, shell: Shell, login: str) -> None:
        self.login = login
        self.closed = False
        self._shell = shell
        self._folder = socket_folder()
        self._socket = f"{self._folder}/agent.sock"
        self._server: asyncio.Server | None = None
        self._unanswered_pings = 0
        self._tasks: list[asyncio.Task[None]] = []
        options = [*protocol.CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
        # Error details travel as metadata, which by default gRPC drops at random from 8 KiB, and always from 16 KiB.
        options.append(("grpc.max_metadata_size", 1 << 20))
        self._channel = grpc.aio.insecure_channel(
            f"unix:{self._socket}", [*options, ("grpc.default_authority", "agent")]
        )
        self.stub = AgentStub(self._channel)

    @classmethod
    async def open(cls, shell: Shell, folder: str, attached: bool) -> Link:
        """Replaces the shell with the bridge. With `attached`, the agent serves only this link, and exits with it."""
        hint = f"its log is {folder}/agent.log on that host; `fleet undeploy` and `fleet deploy` install it afresh"
        try:
            greeting = await shell.exec(
                f"sh {quote(folder)}/start {'attach' if attached else 'connect'}", "fleet-bridge"
            )
        except LinkBroke:
            raise
        except ShellEnded as error:
            raise FleetError("the agent's bridge did not start", hint, error.last_lines) from None
        outcome, _, rest = greeting.partition(" ")
        if outcome != "ok":
            raise FleetError(f"the agent did not start: {rest}", hint)
        link = cls(shell, login=rest)
        link._server = await asyncio.start_unix_server(link._on_grpc_connection, link._socket, limit=1 << 20)
        return link

    def _on_grpc_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The bridge carries a single connection, so refuse any further one.
        self._stop_listening()

        async def to_agent() -> None:
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while (data := await reader.read(1 << 20)) and await self._shell.write(data):
                    pass

        async def from_agent() -> None:
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while data := await self._shell.read():
                    self._unanswered_pings = 0
                    writer.write(data)
                    await writer.drain()

        async def keep_alive() -> None:
            """Drops a link that stops answering pings. SSH's keepalives miss a hung scheduler or a frozen agent."""
            with contextlib.closing(writer):
                while self._unanswered_pings < _MAX_UNANSWERED_PINGS:
                    await asyncio.sleep(protocol.PING_SECONDS)
                    self._unanswered_pings += 1
                    with contextlib.suppress(grpc.aio.AioRpcError):
                        await self.stub.Ping(Done(), timeout=5)
                writer.transport.abort()

        self._tasks = [asyncio.create_task(task()) for task in (to_agent, from_agent, keep_alive)]

    def _stop_listening(self) -> None:
        if self._server:
            self._server.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        await self._channel.close()
        self._stop_listening()
        for task in self._tasks:
            task.cancel()
        await self._shell.close()
