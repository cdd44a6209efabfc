"""Adds up a trial's requests into its throughput, its percentiles and its histogram."""

from __future__ import annotations

import array
import collections
import math
from statistics import median

from fleet_agent.trials.servers.generator import Burst
from fleet_proto.latencies import bucket_of
from fleet_proto.schema.agent_pb2 import Load
from fleet_proto.schema.evidence_pb2 import LoadResult, TrialResult
from fleet_proto.series import LOAD_UNITS, P50, P99, THROUGHPUT

# A connection's first request also pays for being accepted, which is nothing beside a latency this long.
_LONG_SECONDS = 0.05


class Tally:
    def __init__(self, load: Load) -> None:
        self._load = load
        self._latencies = array.array("d")
        self.result = LoadResult()
        # The time in which the server had at least one request to answer.
        self.busy_seconds = 0.0

    def add(self, burst: Burst, asked_seconds: float) -> tuple[int, float]:
        """Returns the burst's requests, and the seconds for which they kept the server busy."""
        rows, result = list(zip(burst.free, burst.due, burst.sent, burst.answered)), self.result
        if self._load.rate:
            # The first requests only open the connections.
            rows = [row for row in rows if row[0]] or rows
            busy = _covered(sorted((sent, answered) for _, _, sent, answered in rows))
            seconds = max(asked_seconds, max(burst.answered) - min(due for _, due, _, _ in rows))
            result.queued = sum(free > due for free, due, _, _ in rows) / len(rows)
            result.client_delay = median(sent - max(free, due) for free, due, sent, _ in rows)
        else:
            busy = seconds = max(burst.answered) - min(burst.sent)
        counted = [answered - due for free, due, _, answered in rows if free or answered - due > _LONG_SECONDS]
        self._latencies.extend(counted or [answered - due for _, due, _, answered in rows])
        result.requests += len(rows)
        result.seconds += seconds
        result.client_cpu_seconds += burst.cpu_seconds
        self.busy_seconds += busy
        return len(rows), busy

    def details(self) -> TrialResult:
        details = TrialResult(load=self.result)
        if not self._latencies:
            return details
        ordered = sorted(self._latencies if self._load.rate else self._with_omitted())
        for bucket, count in collections.Counter(map(bucket_of, ordered)).items():
            details.load.buckets.append(bucket)
            details.load.counts.append(count)
        figures = {name: ordered[math.ceil(share * len(ordered)) - 1] for name, share in ((P50, 0.5), (P99, 0.99))}
        figures[THROUGHPUT] = self.result.requests / self.result.seconds
        for name, unit in LOAD_UNITS.items():
            details.series.add(name=str(name), samples=[figures[name]], unit=unit, higher_is_better=name == THROUGHPUT)
        return details

    def _with_omitted(self) -> list[float]:
        """A connection that waits sends nothing, which hides a stall. Like wrk, adds what it would have sent."""
        interval = self.result.seconds * self._load.connections / self.result.requests
        omitted = (each - step * interval for each in self._latencies for step in range(1, int(each / interval)))
        return [*self._latencies, *omitted]


def _covered(spans: list[tuple[float, float]]) -> float:
    """Returns the length of the union of spans that are sorted by their beginnings."""
    total = reached = 0.0
    for began, ended in spans:
        total += max(0, ended - max(began, reached))
        reached = max(reached, ended)
    return total
