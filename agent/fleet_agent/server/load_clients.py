"""Both ends of a load from another host: the server's job sends errands, and the client's host runs them."""

from __future__ import annotations

import asyncio
import os
import tempfile
from pathlib import Path
from typing import AsyncIterator, Awaitable, Callable

from fleet_agent.failures import as_fleet_error
from fleet_agent.host import leases
from fleet_agent.host.file_cache import cached
from fleet_agent.host.folders import Folders, remove
from fleet_agent.host.logins import Login, Logins
from fleet_agent.host.machine_lock import hold_machine
from fleet_agent.host.reservations import job_lease
from fleet_agent.server.jobs import Jobs
from fleet_agent.trials import addresses
from fleet_agent.trials.servers import requests
from fleet_agent.trials.servers.requests import Endpoint
from fleet_agent.trials.servers.wrk import Wrk
from fleet_proto.protocol import CHUNK_BYTES
from fleet_proto.schema.agent_pb2 import ClientRound, Errand, ErrandReport, Waiting


async def relay(jobs: Jobs, reports: AsyncIterator[ErrandReport], write: Callable[[Errand], Awaitable[None]]) -> None:
    name = (await reports.__anext__()).job
    errands = jobs.errands_of(name)

    async def deliver() -> None:
        async for report in reports:
            errands.deliver(report)

    delivering = asyncio.ensure_future(deliver())
    errands.is_open.set()
    try:
        while True:
            errand = await errands.outgoing.get()
            if errand is None:
                return
            await write(errand)
    finally:
        delivering.cancel()
        await jobs.cancel(name)


async def generate(
    folders: Folders, logins: Logins, errands: AsyncIterator[Errand], write: Callable[[ErrandReport], Awaitable[None]]
) -> None:
    asked = (await errands.__anext__()).round
    reports: asyncio.Queue[ErrandReport] = asyncio.Queue()

    async def send() -> None:
        while True:
            await write(await reports.get())

    sending = asyncio.ensure_future(send())
    try:
        await _Client(folders, logins.get(asked.login), reports.put_nowait).serve(asked, errands)
    finally:
        sending.cancel()


class _Client:
    """Holds this machine for one round. It runs errands side by side, but one load at a time."""

    def __init__(self, folders: Folders, login: Login, report: Callable[[ErrandReport], None]) -> None:
        self._folders, self._login, self._report = folders, login, report
        self._tasks: dict[int, asyncio.Future[None]] = {}
        self._wrk: Wrk | None = None

    async def serve(self, asked: ClientRound, errands: AsyncIterator[Errand]) -> None:
        self._asked, self._idle = asked, asyncio.Lock()
        async with hold_machine(lambda ahead: self._report(ErrandReport(waiting=Waiting(ahead=ahead)))) as self._lock:
            with leases.Lease(self._folders.leases, job_lease(asked.run)):
                try:
                    self._report(ErrandReport())
                    async for errand in errands:
                        self._take(errand)
                finally:
                    for task in self._tasks.values():
                        task.cancel()
                    if self._tasks:
                        await asyncio.wait(self._tasks.values())

    def _take(self, errand: Errand) -> None:
        self._tasks = {number: task for number, task in self._tasks.items() if not task.done()}
        if not (errand.HasField("cancel") or errand.HasField("stop")):
            self._tasks[errand.id] = asyncio.ensure_future(self._answer(errand))
        elif errand.id in self._tasks and errand.HasField("cancel"):
            self._tasks[errand.id].cancel()
        elif errand.id in self._tasks and self._wrk:
            self._wrk.stop()

    async def _answer(self, errand: Errand) -> None:
        try:
            report = await self._run(errand)
        except asyncio.CancelledError:  # Before Python 3.8, it is a subclass of Exception.
            raise
        except Exception as error:
            report = ErrandReport(problem=as_fleet_error(error, self._folders).problem)
            report.problem.of_host = True
            report.problem.message = f"the client's host, {errand.host}: {report.problem.message}"
        times = report.times
        report.id, report.times = errand.id, b""
        for start in range(0, len(times), CHUNK_BYTES):
            self._report(ErrandReport(id=errand.id, has_more=True, times=times[start : start + CHUNK_BYTES]))
        self._report(report)

    async def _run(self, errand: Errand) -> ErrandReport:
        if errand.HasField("check"):
            return ErrandReport(check=await addresses.check(errand.check))
        endpoint, request = Endpoint(errand.address, errand.port), errand.request
        if errand.HasField("body"):
            request += requests.body_from(errand.body.path, cached(self._folders, errand.body.sha256).read_bytes())
        if errand.HasField("once"):
            reply = await requests.send(endpoint, request, errand.once or None)
            return ErrandReport(reply=ErrandReport.Reply(status=reply.status, body=reply.body))
        async with self._idle:
            return await self._load(errand, endpoint, request)

    async def _load(self, errand: Errand, endpoint: Endpoint, request: bytes) -> ErrandReport:
        """The request may hold secrets, so it is on disk only while a warden would remove it if the agent died."""
        login, home = self._login, self._folders.run(self._asked.run) / "generator"
        temporary = login.variables.get("TMPDIR", "")
        scratch = Path(tempfile.mkdtemp(prefix="fleet-", dir=temporary if os.access(temporary, os.W_OK) else None))
        try:
            self._wrk = Wrk(self._folders, login, self._asked.generator, home, scratch)
            self._wrk.prepare(request)
            self._report(ErrandReport(id=errand.id, has_more=True))
            cpus = [cpu for cpu in login.cpus if cpu not in errand.busy_cpus] or login.cpus
            return await self._wrk.run(endpoint, errand.pace, cpus, self._lock)
        finally:
            self._wrk = None
            remove(scratch)
