"""Sends a trial's `load` to its server, and fails the server if it answers wrongly."""

from __future__ import annotations

import array
import asyncio
import json
import signal
from typing import Awaitable, NamedTuple, TypeVar

from fleet_agent.probe.messages import ValueDigest
from fleet_agent.probe.workloads.digest import digest
from fleet_agent.trials import workspace
from fleet_agent.trials.context import TrialContext
from fleet_agent.trials.servers import requests
from fleet_agent.trials.servers.process import ServerProcess
from fleet_agent.trials.servers.requests import Reply
from fleet_agent.trials.servers.senders import sender_for
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import Pace

T = TypeVar("T")

_LONGEST_PREVIEW, _LONGEST_ERROR = 60, 200


class Burst(NamedTuple):
    """One run of the generator. For each request: when its connection was free, and when it was due, sent and answered.

    `free` is 0 for the first request of a connection.
    """

    free: array.array[float]
    due: array.array[float]
    sent: array.array[float]
    answered: array.array[float]
    cpu_seconds: float


class Generator:
    def __init__(self, context: TrialContext) -> None:
        self._context, self._load = context, context.trial.recipe.load
        self.sender = sender_for(context)
        # The CPUs that the generator may use on its host. They are known after a `run`.
        self.cpus: list[int] = []

    async def first_request(self, server: ServerProcess) -> ValueDigest | None:
        """Sends the load's request once, and returns a digest of the reply's body. This comes before any `run`."""
        load = self._load
        try:
            body = workspace.inside(self._context.workspace, load.body).read_bytes() if load.body else b""
        except OSError as error:
            raise FleetError(f"the `body`, {load.body}, cannot be read: {error.strerror}", "ship it again") from None
        headers, body = dict(load.headers), requests.body_from(load.body, body)
        if load.body.endswith(".json") and "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = "application/json"
        request = requests.encoded(self.sender.endpoint(server), load.method, load.path, headers, body)
        reply = await self._while_running(server, self.sender.send_first(server, request))
        if reply is None:
            return None
        if not reply.is_success:
            await self._fail(server, reply, "")
            return None
        try:
            value = digest(json.loads(reply.body))
        except (ValueError, RecursionError):
            value = digest(reply.body)
        if value:
            value["preview"] = self._excerpt(reply.body, _LONGEST_PREVIEW) or "an empty body"
        return value

    async def run(self, server: ServerProcess, seconds: float, rate: float = 0, connections: int = 0) -> Burst | None:
        """Loads the server for `seconds`, or with 0 until `stop`. Returns None if the server has failed."""
        if not await server.check_port():
            return None
        server.execution.renew_timeout()
        pace = Pace(seconds=seconds, rate=rate, connections=connections or self._load.connections)
        report = await self._while_running(server, self.sender.run(server, pace))
        if report is None:
            return None
        if report.HasField("reply"):
            await self._fail(server, Reply(report.reply.status, report.reply.body), " under load")
        elif report.crash:
            await self.sender.check_way()
            where = f" on {self._context.trial.client.host}" if self._context.trial.HasField("client") else ""
            hint = "try fewer `connections`, or your own client"
            problem = FleetError(f"the load generator{where} failed: {report.crash}", hint)
            await server.give_up(problem, may_die=True, is_accident=report.exit_status == -signal.SIGKILL)
        if not server.is_well:
            return None
        self.cpus, values = list(report.cpus), array.array("d", report.times)
        return Burst(values[0::4], values[1::4], values[2::4], values[3::4], report.cpu_seconds)

    async def until_begun(self, loading: asyncio.Future[Burst | None]) -> None:
        """Waits until a `run` that has just been scheduled has reached its client, or has ended."""
        begun = asyncio.Event()
        self.sender.on_begin = begun.set
        loading.add_done_callback(lambda _: begun.set())
        await begun.wait()

    def stop(self) -> None:
        self.sender.stop()

    async def _while_running(self, server: ServerProcess, work: Awaitable[T]) -> T | None:
        """Returns None if the server ends first, or is given up."""
        working, event = asyncio.ensure_future(work), asyncio.Event()
        working.add_done_callback(lambda _: event.set())
        try:
            await server.execution.until(event)
        finally:
            working.cancel()
            await asyncio.wait([working])
        if server.execution.cut_short:
            await self.sender.check_way()
        try:
            return None if working.cancelled() else working.result()
        except HostError:
            raise
        except FleetError as error:
            await server.give_up(error)
            return None

    async def _fail(self, server: ServerProcess, reply: Reply, when: str) -> None:
        if not reply.status:
            await self.sender.check_way()
        asked, said = f"{self._load.method} {self._load.path}", self._excerpt(reply.body, _LONGEST_ERROR)
        what = f"answered {asked} with status {reply.status}" if reply.status else f"gave no HTTP reply to {asked}"
        if 300 <= reply.status < 400:
            hint = "fleet follows no redirect, so give the final path in load.path"
        elif 400 <= reply.status < 500 and not when:
            hint = "check the `path`, `method`, `headers` and `body` of `load`"
        else:
            hint = "a server that fails requests is not timed; `fleet logs` has its output"
        problem = FleetError(f"the server {what}{when}" + (f": {said}" if said else ""), hint)
        await server.give_up(problem, may_die=not reply.status)

    def _excerpt(self, body: bytes, length: int) -> str:
        """Masks before it cuts, since half a secret would not be recognised."""
        text = " ".join(self._context.secrets.mask(body[:4096].decode(errors="replace")).split())
        return text if len(text) <= length else f"{text[:length]}…"
