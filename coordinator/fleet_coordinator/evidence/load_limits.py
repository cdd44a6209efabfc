"""Tells when a load's latencies say nothing of the server, because they measure a queue or the client."""

import math
from collections.abc import Sequence
from typing import Literal

from fleet_coordinator.evidence.series import samples
from fleet_proto.schema.agent_pb2 import Load
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.series import P50

Limit = Literal["", "client", "capacity"]

# CPUs count as full from this share of their time.
_FULL = 0.8
# A server is behind if it answers less than this share of the rate. A stall at a trial's end can do that too, so most
# requests must also have waited for a connection.
_KEEPS_UP, _MOSTLY = 0.97, 0.5


def limit_of(trial: TrialResult, asked: Load) -> Limit:
    load = trial.load
    if not load.seconds:
        return ""
    client, server = load.client_cpu_seconds, trial.usage.user_seconds + trial.usage.system_seconds
    is_full = client >= _FULL * load.seconds * min(load.client_quota or math.inf, load.client_cpus, asked.connections)
    crowds_out = load.shares_cpus and client >= server and client + server >= _FULL * load.seconds * load.client_cpus
    is_late = load.client_delay > _MOSTLY * min(samples(trial, P50), default=0)
    if is_full or crowds_out or is_late:
        return "client"
    return "capacity" if load.requests / load.seconds < _KEEPS_UP * asked.rate and load.queued > _MOSTLY else ""


def usual_limit(limits: Sequence[Limit]) -> Limit:
    """Returns the commoner limit, if at least half of the trials met one."""
    met = [limit for limit in limits if limit]
    return max(met, key=met.count) if met and 2 * len(met) >= len(limits) else ""
