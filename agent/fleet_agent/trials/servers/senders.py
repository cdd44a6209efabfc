"""Where a load's requests come from: the server's own host, or another."""

from __future__ import annotations

import abc
import asyncio
from typing import Awaitable, Callable

from fleet_agent.trials import addresses
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.servers import ports, requests
from fleet_agent.trials.servers.process import ServerProcess, client_cpus
from fleet_agent.trials.servers.requests import Endpoint, Reply
from fleet_agent.trials.servers.wrk import Wrk
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Done, Errand, ErrandReport, Meeting, Pace

# While a load is this much overdue, the way from its client is checked this often.
_OVERDUE_SECONDS = 5


class Sender(abc.ABC):
    def __init__(self, context: TrialContext) -> None:
        self._context = context
        self.on_begin: Callable[[], None] = lambda: None

    @abc.abstractmethod
    async def choose_port(self) -> int:
        """Comes before the server starts."""

    @abc.abstractmethod
    def endpoint(self, server: ServerProcess) -> Endpoint: ...

    @abc.abstractmethod
    async def send_first(self, server: ServerProcess, request: bytes) -> Reply:
        """Sends the request once. `run` then repeats it."""

    @abc.abstractmethod
    async def run(self, server: ServerProcess, pace: Pace) -> ErrandReport: ...

    @abc.abstractmethod
    def stop(self) -> None:
        """Ends a load of 0 seconds."""

    @abc.abstractmethod
    async def check_way(self) -> None:
        """Raises HostError if the network, and so not the server, is why a request had no reply."""


class NearSender(Sender):
    async def choose_port(self) -> int:
        return ports.free_port()

    def endpoint(self, server: ServerProcess) -> Endpoint:
        return server.endpoint

    async def send_first(self, server: ServerProcess, request: bytes) -> Reply:
        context = self._context
        files, home = context.trial.recipe.load.generator, context.workspace.with_suffix(".generator")
        self._wrk = Wrk(context.job.folders, context.login, files, home, context.places.scratch)
        self._wrk.prepare(request)
        return await requests.send(server.endpoint, request)

    async def run(self, server: ServerProcess, pace: Pace) -> ErrandReport:
        self.on_begin()
        return await self._wrk.run(server.endpoint, pace, client_cpus(self._context), self._context.job.lock)

    def stop(self) -> None:
        self._wrk.stop()

    async def check_way(self) -> None:
        """Loopback is always there."""


class FarSender(Sender):
    """The client first reads a token from the server's port, which proves that the address leads to this host.

    From then on, it is sent an errand only while nothing but the trial's own processes listen on that port.
    """

    def __init__(self, context: TrialContext) -> None:
        super().__init__(context)
        assert context.job.errands
        self._errands, self._host = context.job.errands, context.trial.client.host
        self._endpoint = Endpoint("", 0)
        self._template, self._load = Errand(), Errand()

    async def choose_port(self) -> int:
        self._endpoint = await self._meet()
        return self._endpoint.port

    async def _meet(self) -> Endpoint:
        async with addresses.offering({}, self._context.login.variables, is_on_loopback=False) as offer:
            if self._endpoint.address:
                offer.addresses[:] = [self._endpoint.address]
            check: Meeting = (await self._errands.ask(Errand(host=self._host, check=offer))).check
        if not check.addresses:
            raise HostError(
                f"the client's host, {self._host}, cannot reach the server's",
                "let it connect to any TCP port here, or remove load.host",
                check.refusals or ["the server's host has no IPv4 address beyond its loopback"],
            )
        return Endpoint(check.addresses[0], offer.port)

    def endpoint(self, server: ServerProcess) -> Endpoint:
        return self._endpoint

    def _errand(self, server: ServerProcess) -> Errand:
        port = self._endpoint.port
        if not all(each.is_own for each in ports.listeners(server.execution.pids()) if each.port == port):
            hint = "fleet loads only a server among the command's own processes, so run it directly"
            raise FleetError(f"the server's port, {port}, is held by a process outside the trial", hint)
        errand = Errand()
        errand.CopyFrom(self._template)
        return errand

    async def send_first(self, server: ServerProcess, request: bytes) -> Reply:
        recipe, (address, port) = self._context.trial.recipe, self._endpoint
        self._template = Errand(host=self._host, address=address, port=port, request=request)
        for body in (file for file in recipe.files if file.path == recipe.load.body):
            self._template.request = b"".join(request.partition(b"\r\n\r\n")[:2])
            self._template.body.CopyFrom(body)
        errand = self._errand(server)
        errand.once = 2 * self._context.trial.timeout_seconds
        reply = (await self._watched(self._errands.ask(errand), 0)).reply
        if not reply.status and reply.body.startswith(b"ConnectionRefusedError") and await server.check_port():
            await self.check_way()
            raise FleetError(
                f"the server listens only on loopback or IPv6, so its client on {self._host} cannot reach it",
                "have it listen on 0.0.0.0, as with uvicorn's --host 0.0.0.0",
            )
        return Reply(reply.status, reply.body)

    async def run(self, server: ServerProcess, pace: Pace) -> ErrandReport:
        self._load = self._errand(server)
        self._load.pace.CopyFrom(pace)
        self._load.busy_cpus.extend(self._context.cpus if self._context.trial.client.shares_kernel else ())
        return await self._watched(self._errands.ask(self._load, self.on_begin), pace.seconds)

    async def _watched(self, report: Awaitable[ErrandReport], seconds: float) -> ErrandReport:
        """To the client, a cut network looks like a server that has stopped answering."""
        asking = asyncio.ensure_future(report)
        try:
            await asyncio.wait([asking], timeout=seconds)
            while (await asyncio.wait([asking], timeout=_OVERDUE_SECONDS))[1]:
                await self.check_way()
            return asking.result()
        finally:
            asking.cancel()

    def stop(self) -> None:
        self._errands.outgoing.put_nowait(Errand(id=self._load.id, host=self._host, stop=Done()))

    async def check_way(self) -> None:
        await self._meet()


def sender_for(context: TrialContext) -> Sender:
    return FarSender(context) if context.trial.HasField("client") else NearSender(context)
