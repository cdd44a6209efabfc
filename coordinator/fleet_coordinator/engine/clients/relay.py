"""Holds the clients' machines for one round, and carries errands and their reports between them and the server's."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.load_hosts import client_error
from fleet_coordinator.hosts.patience import cut_short_by, never
from fleet_deploy.link import Link
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import ClientRound, Errand, ErrandReport, JobName

T = TypeVar("T")


class RoundBroken(Exception):
    """A client or the server's link was lost, so the round cannot go on."""


@dataclass(eq=False)
class Client:
    agent: Agent
    round: ClientRound
    errands: asyncio.Queue[Errand] = field(default_factory=asyncio.Queue)
    holds_machine: asyncio.Event = field(default_factory=asyncio.Event)


async def _drained(first: T, rest: asyncio.Queue[T]) -> AsyncIterator[T]:
    yield first
    while True:
        yield await rest.get()


class Relay:
    def __init__(self, server: Agent, job: str, clients: Mapping[str, Client], addresses: dict[str, str]) -> None:
        """`addresses` has the address at which each client last reached the server's host, and is kept up to date."""
        self._server, self._job, self._clients, self._addresses = server, job, clients, addresses
        self._reports: asyncio.Queue[ErrandReport] = asyncio.Queue()
        self._is_servers_turn, self._was_entered = asyncio.Event(), False
        self.server_began = asyncio.Event()
        # Why a client was lost.
        self.loss: HostError | None = None

    @contextlib.asynccontextmanager
    async def around_job(self) -> AsyncIterator[None]:
        """Is entered to start and watch the server's job, and again if the server's link was lost."""
        if not self._was_entered:
            self._was_entered = True
            async with cut_short_by(self._until_loss):
                await self._is_servers_turn.wait()
                yield
                return
        raise RoundBroken

    async def _until_loss(self) -> None:
        # Every coordinator takes the machines in this order, as for a group, so that no two can wait for each other.
        clients = sorted(set(self._clients.values()), key=lambda client: client.agent.welcome.lock_id)
        first = [client for client in clients if client.agent.welcome.lock_id < self._server.welcome.lock_id]

        async def hold(client: Client) -> None:
            tasks.create_task(self._serve(client))
            await client.holds_machine.wait()

        try:
            async with asyncio.TaskGroup() as tasks:
                for client in first:
                    await hold(client)
                self._is_servers_turn.set()
                await self.server_began.wait()
                for client in clients[len(first) :]:
                    await hold(client)
                # The end of the job, or of the server's link, also ends the watch of its events.
                with contextlib.suppress(FleetError):
                    await self._server.call(self._pass_errands, reconnect=False)
                await never()
        except* HostError as errors:
            self.loss = next(error for error in errors.exceptions if isinstance(error, HostError))

    async def _pass_errands(self, link: Link) -> None:
        opening = ErrandReport(job=JobName(run=self._server.run, job=self._job))
        call = link.stub.Relay(_drained(opening, self._reports))
        try:
            async for errand in call:
                client = self._clients[errand.host]
                # Trying the other addresses again could cost a timeout each time.
                if (address := self._addresses.get(client.agent.name, "")) in errand.check.addresses:
                    errand.check.addresses[:] = [address]
                client.errands.put_nowait(errand)
        finally:
            call.cancel()

    async def _serve(self, client: Client) -> None:
        agent = client.agent

        async def pass_reports(link: Link) -> None:
            client.round.login = link.login
            call = link.stub.Generate(_drained(Errand(round=client.round), client.errands))
            try:
                async for report in call:
                    if report.HasField("waiting"):
                        agent.wait_clock.waiting(report.waiting.ahead)
                    elif not report.id:
                        agent.wait_clock.stop()
                        client.holds_machine.set()
                    else:
                        if report.check.addresses:
                            self._addresses[agent.name] = report.check.addresses[0]
                        self._reports.put_nowait(report)
            finally:
                call.cancel()
                agent.wait_clock.stop()
            raise HostError("its agent left the round", "its log may say why")

        try:
            await agent.call(pass_reports, reconnect=False)
        except FleetError as error:
            raise client_error(agent.name, error) from None
