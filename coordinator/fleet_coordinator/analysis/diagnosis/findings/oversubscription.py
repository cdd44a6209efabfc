"""More threads are busy than there are CPUs, or than a cgroup's CPU quota allows."""

import math

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_coordinator.wording import units

# The slow side must have this many times more threads per CPU than the fast side.
_MORE_CROWDED = 1.2
# Threads that together want less than this much of a CPU are asleep, and not in one another's way.
_LEAST_DEMAND = 0.3


def _capacity(side: Side) -> float:
    cpus = len(side.load.cpus) or math.inf
    return min(cpus, side.facts.cgroup_cpus or cpus)


def _cpus_text(side: Side) -> str:
    return "1 CPU" if _capacity(side) == 1 else f"{_capacity(side):g} CPUs"


def find(gap: Gap) -> Finding | None:
    fast, slow = gap.fast, gap.slow
    threads, capacity = len(slow.load.threads), _capacity(slow)
    if threads <= capacity or threads / capacity < _MORE_CROWDED * len(fast.load.threads) / _capacity(fast):
        return None
    if slow.load.cpu + slow.load.queued + slow.load.throttled < _LEAST_DEMAND:
        return None
    has_quota = capacity < len(slow.load.cpus)
    is_confined = len(slow.load.cpus) < len(slow.facts.usable_cpus)
    if is_confined and not has_quota and threads <= min(len(fast.load.threads), len(slow.facts.usable_cpus)):
        return None  # The threads would fit on the host's CPUs, so this is the case for `affinity`.

    switches = [units.count(side.load.switches_a_second * side.seconds) for side in (fast, slow)]
    fitting = max(1, min(math.floor(capacity), len(fast.load.threads)))
    asked_too_many = slow.settings.get("threads") in (None, "all") or slow.settings["threads"] > capacity
    advice = "" if asked_too_many else "each of several pools takes that many threads, so limit all but one"
    fewer_threads = Remedy({"threads": fitting if asked_too_many else 1}, advice)
    return Finding(
        "oversubscription",
        f"{slow.name} keeps {units.counted(threads, 'thread')} busy on {'a quota of ' if has_quota else ''}"
        f"{_cpus_text(slow)}; {fast.name} has {len(fast.load.threads)} on {_cpus_text(fast)}",
        [*describe.contention_costs(gap), describe.contrast(gap, "context switches a call", *switches)],
        fewer_threads if threads > 1 else Remedy(advice="raise the quota"),
        gap.contention,
        DIRECT if asked_too_many else SYMPTOM,
        [("threads", "asked"), ("threads", "running"), ("host", "cgroup CPUs"), ("host", "CPUs")],
    )
