"""gRPC through a bridge's stdin and stdout.

gRPC connects only to sockets, so a private one on the coordinator is joined to the shell that has become the bridge.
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

_LONGEST_TEMPORARY_FOLDER = 70
_MOST_UNANSWERED = 3


def socket_folder() -> str:
    """A socket's path must be short. `fleet gc` needs one even when the disk is full, and then memory has to serve."""
    for place in (os.environ.get("TMPDIR", ""), "/tmp"):
        if place and len(os.path.abspath(place)) <= _LONGEST_TEMPORARY_FOLDER:
            with contextlib.suppress(OSError):
                return tempfile.mkdtemp(prefix="fleet-", dir=os.path.abspath(place))
    return tempfile.mkdtemp(prefix="fleet-", dir="/dev/shm")


class Link:
    """One connection to an agent. Once it is lost, every call on it fails as UNAVAILABLE."""

    def __init__(self, shell: Shell, login: str) -> None:
        self.login = login
        self.closed = False
        self._shell = shell
        self._folder = socket_folder()
        self._socket = f"{self._folder}/agent.sock"
        self._server: asyncio.Server | None = None
        self._unanswered = 0
        self._pumps: list[asyncio.Task[None]] = []
        options = [*protocol.CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
        # A refusal's reason travels as metadata, which by default gRPC drops at random from 8 KiB, and always from 16.
        options.append(("grpc.max_metadata_size", 1 << 20))
        self._channel = grpc.aio.insecure_channel(
            f"unix:{self._socket}", [*options, ("grpc.default_authority", "agent")]
        )
        self.stub = AgentStub(self._channel)

    @classmethod
    async def open(cls, shell: Shell, folder: str, attached: bool) -> Link:
        """An attached agent serves this link alone, and ends with it."""
        hint = f"its log is {folder}/agent.log on that host; `fleet undeploy` and `fleet deploy` install it afresh"
        try:
            greeting = await shell.become(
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
        link._server = await asyncio.start_unix_server(link._join, link._socket, limit=1 << 20)
        return link

    def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The bridge carries one connection, so nothing more may connect.
        self._stop_listening()

        async def outwards() -> None:
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while (data := await reader.read(1 << 20)) and await self._shell.write(data):
                    pass

        async def inwards() -> None:
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while data := await self._shell.read():
                    self._unanswered = 0
                    writer.write(data)
                    await writer.drain()

        async def listen_for_life() -> None:
            """SSH has keepalives of its own, but a scheduler's command or a frozen agent would hang for good."""
            with contextlib.closing(writer):
                while self._unanswered < _MOST_UNANSWERED:
                    await asyncio.sleep(protocol.PING_SECONDS)
                    self._unanswered += 1
                    with contextlib.suppress(grpc.aio.AioRpcError):
                        await self.stub.Ping(Done(), timeout=5)
                writer.transport.abort()

        self._pumps = [asyncio.create_task(pump()) for pump in (outwards, inwards, listen_for_life)]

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
        for pump in self._pumps:
            pump.cancel()
        await self._shell.close()
