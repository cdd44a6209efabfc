"""Threads are confined to fewer CPUs than they could use."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.cpu_lists import cpu_list
from fleet_coordinator.wording import units

_PINNING = r"^(GOMP_CPU_AFFINITY|KMP_(AFFINITY|HW_SUBSET|PLACE_THREADS)|OMP_(PLACES|PROC_BIND))$"
_CPU_LISTS = ("GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OMP_PLACES")


def find(gap: Gap) -> Finding | None:
    fast, slow = gap.fast.load, gap.slow.load
    threads, cpus = slow.most_crowded
    usable = gap.slow.facts.usable_cpus
    if not cpus or len(cpus) >= len(usable):
        return None
    is_crowded = slow.crowding > max(1, fast.crowding) and len(cpus) < len(fast.cpus)
    is_narrowed = len(slow.cpus) < min(len(fast.cpus), len(fast.threads))
    if not (is_crowded or is_narrowed):
        return None
    variables = gap.changed_variables(_PINNING)
    remedy = same_variables(gap, variables)
    if gap.slow.settings.get("cpus") != gap.fast.settings.get("cpus"):
        remedy += Remedy({"cpus": gap.fast.settings.get("cpus", cpu_list(usable))})
    pinned = [name for name in gap.slow.process.variables if name in _CPU_LISTS]
    remedy = remedy or (Remedy({"unset": pinned}) if pinned else Remedy(advice="find what calls sched_setaffinity"))
    return Finding(
        "affinity",
        f"{gap.slow.name} confines {units.counted(threads, 'busy thread')} to {'CPUs' if len(cpus) > 1 else 'CPU'} "
        f"{cpu_list(cpus)}; {gap.fast.name} has {len(fast.threads)} on {cpu_list(fast.cpus)}",
        [*describe.contention_costs(gap), describe.busy_cpus(gap), *describe.variable_contrasts(gap, variables)],
        remedy,
        max(gap.contention, gap.lost_parallelism if gap.hotspots else 0),
        suspects=[("threads", "affinity")],
    )
