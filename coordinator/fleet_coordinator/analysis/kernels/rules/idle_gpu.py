"""The rule for a GPU that is idle for longer on the slow side. It names what the host was doing meanwhile."""

from collections.abc import Iterator
from statistics import fmean

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.rules.suspicion import Suspicion, contrast, cost
from fleet_coordinator.analysis.kernels.timeline import Timeline
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_coordinator.traces.trace import IDLE_CAUSES
from fleet_coordinator.wording import units

_MORE_LAUNCHES = 1.3
# Synchronising empties the GPU's queue, so most of its cost shows later as slow launching. A small share thus suffices.
_SYNCHRONISATION_PART = 0.2


def _idle(side: Timeline, cause: str) -> float:
    return side.figure(lambda rank: rank.idle[cause]).value


def find(gap: KernelGap) -> Iterator[Suspicion]:
    if not gap.idle_share:
        return
    sides, name = (gap.fast, gap.slow), gap.slow.name
    extra = {cause: max(0, _idle(gap.slow, cause) - _idle(gap.fast, cause)) for cause in IDLE_CAUSES}
    cause = max(extra, key=extra.__getitem__)
    # The cause must cover much of the extra idle time, or it may just be the profiler's own overhead.
    is_shown = extra[cause] > 0.3 * (gap.idle[1] - gap.idle[0])
    blocked = [fmean(rank.blocked for rank in side.trace.ranks) for side in sides]
    waits = [side.figure(lambda rank: rank.synchronisations).value for side in sides]
    after_waits = extra["synchronisation"] + extra["pause"]
    launches = [side.launches for side in sides]
    rank = gap.slow.trace.ranks[0]
    kernels = contrast(gap, "all kernels", *(units.seconds(side.busy.value) for side in sides))

    def idle(why: str, fact: str, advice: str, strength: float = DIRECT, variables: str = "") -> Suspicion:
        evidence = [cost(gap, "GPU idle", *gap.idle, gap.idle_share), fact, kernels]
        summary = f"the GPU of {name} is idle {why}"
        return Suspicion("gpu-idle", summary, evidence, advice, gap.idle_share, strength, variables, params=".")

    def spent(what: str) -> str:
        return contrast(gap, what, *(units.seconds(_idle(side, cause)) for side in sides))

    if blocked[1] > 0.8 and blocked[0] < 0.5:
        yield idle(
            "between its kernels, since each launch waits until its kernel has ended",
            contrast(gap, "kernel time for which the launch waited", *(f"{part:.0%}" for part in blocked)),
            "unset CUDA_LAUNCH_BLOCKING",
            variables="LAUNCH_BLOCKING|SERIALIZE_KERNEL",
        )
    elif is_shown and cause == "allocation":
        yield idle(
            "while the host allocates and frees its memory",
            spent("idle in cudaMalloc and similar calls"),
            "keep the caching allocator on, call empty_cache() less often, and leave the GPU's memory some room",
            variables="ALLOC_CONF|MEMORY_CACHING",
        )
    elif is_shown and cause == "copies":
        is_pageable = "Pageable" in rank.copy
        yield idle(
            f"during copies, mostly {rank.copy}",
            spent("idle during copies"),
            "pin the host's memory, and copy with non_blocking=True" if is_pageable else "copy less, or check the link",
        )
    elif waits[1] >= 1.5 * waits[0] + 1 and after_waits >= _SYNCHRONISATION_PART * sum(extra.values()):
        in_op = f" in {rank.synchronising_op}" if rank.synchronising_op else ""
        yield idle(
            f"after the host has waited for it{in_op}",
            contrast(gap, f"synchronisations a {gap.unit}", *map(units.count, waits)),
            "avoid .item(), .cpu(), nonzero() and printing tensors inside the step",
            variables="SYNC|DEBUG",
        )
    elif is_shown and cause == "pause":
        yield idle(
            "in long pauses of its host, as when the host waits for data",
            spent("idle in such pauses"),
            "check the data loader and its workers, logging and checkpoints, and the load on the host's CPUs",
            SYMPTOM,
        )
    elif launches[1] >= _MORE_LAUNCHES * launches[0]:
        yield idle(
            "because it is launch-bound: the host cannot keep up with its many more kernels",
            contrast(gap, f"kernels a {gap.unit}", *map(units.count, launches)),
            "launch fewer and larger kernels, with fusion or "
            + ("larger graphs" if rank.uses_graphs else "CUDA graphs"),
            SYMPTOM,
        )
    elif is_shown and cause == "untold":
        yield idle(
            "between its kernels, and the trace has no launches to tell why",
            contrast(gap, f"kernels a {gap.unit}", *map(units.count, launches)),
            "check CUDA_LAUNCH_BLOCKING and the host's CPU, and record the host's calls of CUDA too",
            SYMPTOM,
        )
    elif is_shown and cause == "other":
        yield idle(
            "with kernels already launched, so it waits for another stream, another GPU or another process",
            spent("idle with kernels in the queue"),
            "check whether the GPU is shared, and what its streams wait for",
            SYMPTOM,
        )
    else:
        whole = gap.timed or (gap.fast.wall.value, gap.slow.wall.value)
        each = (units.seconds(seconds / (count or 1)) for seconds, count in zip(whole, launches, strict=True))
        yield idle(
            "waiting for its host, whose CPU takes longer to launch about as many kernels",
            contrast(gap, "time from one launch to the next", *each),
            "compare the hosts' CPUs, their load, Python and the data loader"
            + ("" if rank.uses_graphs else "; CUDA graphs take the host out of the step"),
            SYMPTOM,
        )
