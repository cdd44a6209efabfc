"""More threads are busy than there are CPUs, or than a cgroup's quota pays for."""

import math

from fleet_coordinator.analysis.diagnosis.findings.finding import Finding, contention_costs, contrast
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_coordinator.wording import units

_MORE_CROWDED = 1.2


def _capacity(side: Side) -> float:
    cpus = len(side.load.cpus) or math.inf
    return min(cpus, side.facts.cgroup_cpus or cpus)


def find(gap: Gap) -> Finding | None:
    fast, slow = gap.fast, gap.slow
    threads, capacity = len(slow.load.threads), _capacity(slow)
    if threads <= capacity or threads / capacity < _MORE_CROWDED * len(fast.load.threads) / _capacity(fast):
        return None
    has_quota = capacity < len(slow.load.cpus)
    is_confined = len(slow.load.cpus) < len(slow.facts.usable_cpus)
    if is_confined and not has_quota and threads <= min(len(fast.load.threads), len(slow.facts.usable_cpus)):
        return None  # The threads would fit, and it is their affinity that crowds them.

    def busy(side: Side) -> str:
        return f"{len(side.load.threads)} on {_capacity(side):g} CPU{'' if _capacity(side) == 1 else 's'}"

    switches = [units.count(side.load.switches_a_second * side.seconds) for side in (fast, slow)]
    fitting = max(1, min(math.floor(capacity), len(fast.load.threads)))
    asked_too_many = slow.settings.get("threads") in (None, "all") or slow.settings["threads"] > capacity
    advice = "" if asked_too_many else "each of several pools takes that many threads, so limit all but one"
    return Finding(
        "oversubscription",
        f"{slow.name} keeps {units.counted(threads, 'thread')} busy on {'a quota of ' * has_quota}"
        f"{capacity:g} CPU{'' if capacity == 1 else 's'}; {fast.name} has {busy(fast)}",
        [*contention_costs(gap), contrast(gap, "context switches a call", *switches)],
        Remedy({"threads": fitting if asked_too_many else 1}, advice)
        if threads > 1
        else Remedy(advice="raise the quota"),
        gap.contention,
        DIRECT if asked_too_many else SYMPTOM,
        [("threads", "asked"), ("threads", "running"), ("host", "cgroup CPUs"), ("host", "CPUs")],
    )
