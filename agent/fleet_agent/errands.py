"""The link from a round's servers to their clients on other hosts, which goes through the coordinator."""

from __future__ import annotations

import asyncio
import itertools
from typing import Callable

from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Done, Errand, ErrandReport


class Errands:
    """No wait here has an end of its own: the job is cancelled when a client or the coordinator is lost."""

    def __init__(self) -> None:
        # Set once all clients hold their machines.
        self.is_open = asyncio.Event()
        # None follows the job's last errand.
        self.outgoing: asyncio.Queue[Errand | None] = asyncio.Queue()
        self._ids = itertools.count(1)
        self._reports: dict[int, asyncio.Queue[ErrandReport]] = {}

    async def ask(self, errand: Errand, on_report: Callable[[], None] = lambda: None) -> ErrandReport:
        """Numbers the errand, and returns its whole report. Raises the client's error."""
        errand.id = next(self._ids)
        self._reports[errand.id] = asyncio.Queue()
        self.outgoing.put_nowait(errand)
        times = []
        try:
            while True:
                report = await self._reports[errand.id].get()
                on_report()
                times.append(report.times)
                if not report.has_more:
                    break
        except asyncio.CancelledError:
            self.outgoing.put_nowait(Errand(id=errand.id, host=errand.host, cancel=Done()))
            raise
        finally:
            del self._reports[errand.id]
        if report.HasField("problem"):
            raise FleetError.from_problem(report.problem)
        report.times = b"".join(times)
        return report

    def deliver(self, report: ErrandReport) -> None:
        if report.id in self._reports:
            self._reports[report.id].put_nowait(report)
