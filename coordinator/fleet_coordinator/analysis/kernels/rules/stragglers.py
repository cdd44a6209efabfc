"""Rules for several ranks: one rank is late and the others wait for it, or the collectives themselves are slower."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from fleet_coordinator.analysis.kernels import timeline
from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.rules.suspicion import Suspicion, match_costs, share_of, subjects
from fleet_coordinator.analysis.kernels.timeline import Timeline
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_coordinator.wording import units

# The smallest lag that counts, as a fraction of a step.
_LEAST_LAG = 0.05
# The smallest relative difference between ranks without collectives: with several steps, and with only one.
_RANK_FLOORS = 0.15, 0.30


@dataclass(frozen=True)
class Straggler:
    rank: str
    # The seconds that a typical rank waits for the straggler in each step.
    lag: float
    evidence: list[str]
    # True if the straggler's kernels are slow, and false if its host is.
    is_on_gpu: bool
    # Whether the other ranks were seen waiting in collectives.
    is_awaited: bool = True

    def words(self, side: str) -> str:
        if self.is_awaited:
            return f"the other ranks of {side} wait {units.seconds(self.lag)} a step for {self.rank}"
        return f"the other ranks of {side} are {units.seconds(self.lag)} a step ahead of {self.rank}"


def _slowest_of(side: Timeline) -> Straggler | None:
    """For a trace without collectives, finds a rank that takes much longer than the rest over as many kernels."""
    each = [Timeline(rank.name, replace(side.trace, ranks=[rank]), side.scale) for rank in side.trace.ranks]
    for figure, what in (("computing", "in kernels"), ("wall", "a step")):
        *others, late = sorted(each, key=lambda one: getattr(one, figure).value)
        usual = others[len(others) // 2]
        own, theirs = getattr(late, figure), getattr(usual, figure)
        if own.exceeds(theirs, _RANK_FLOORS) and math.isclose(late.launches, usual.launches, rel_tol=0.1):
            fact = f"{what}: {units.seconds(own.value)} on {late.name}, {units.seconds(theirs.value)} on the others"
            return Straggler(late.name, own.value - theirs.value, [fact], figure == "computing", is_awaited=False)
    return None


def straggler_of(side: Timeline) -> Straggler | None:
    """Finds the rank that waits least in collectives, if its own kernels or idle time account for the difference."""
    ranks = side.trace.ranks
    waits = [timeline.figure_of(timeline.communication_seconds(rank)) for rank in ranks]
    if len(ranks) < 2:
        return None
    if not all(wait.value for wait in waits):
        return _slowest_of(side)
    late = min(range(len(ranks)), key=lambda index: waits[index].value)
    rank, others = ranks[late], [index for index in range(len(ranks)) if index != late]
    usual = median(waits[index].value for index in others)
    spread = max(waits[late].spread or 0, median(waits[index].spread or 0 for index in others))
    lag = usual - waits[late].value
    if lag <= max(spread, _LEAST_LAG * median(rank.wall)):
        return None

    figures = {"in collectives": (waits[late].value, usual)}
    for what, steps_of in (("in other kernels", timeline.computing_seconds), ("idle", timeline.idle_seconds)):
        figures[what] = median(steps_of(rank)), median(median(steps_of(ranks[index])) for index in others)
    on_gpu, on_host = (own - theirs for own, theirs in (figures["in other kernels"], figures["idle"]))
    if on_gpu + on_host < lag / 2:
        return None
    evidence = [
        f"{what}: {units.seconds(own * side.scale)} on {rank.name}, {units.seconds(theirs * side.scale)} on the others"
        for what, (own, theirs) in figures.items()
    ]
    return Straggler(rank.name, lag * side.scale, evidence, on_gpu > on_host)


def find(gap: KernelGap) -> Iterator[Suspicion]:
    before, late = straggler_of(gap.fast), straggler_of(gap.slow)
    share = (late.lag - (before.lag if before else 0)) / gap.seconds if late else 0
    if late and share > 0:
        if late.is_on_gpu:
            why, check = "kernels take longer", "GPU for throttling and other processes, and its share of the work"
        else:
            why, check = "GPU waits for its host", "CPUs, NUMA node and data loader"
        verb = "wait for" if late.is_awaited else "are ahead of"
        yield Suspicion(
            "straggler",
            f"the other ranks of {gap.slow.name} {verb} {late.rank}, whose {why}",
            late.evidence,
            f"check {late.rank}'s {check}",
            share,
            DIRECT,
            variables="CUDA_VISIBLE_DEVICES|AFFINITY|PROC_BIND",
            params=".",
        )
    collectives = [(match, part) for match, part in gap.slower if match.is_communication]
    if collectives and share_of(collectives) > 2 * share:
        where, advice, strength = "on all ranks", "compare NCCL's version and variables, and the GPUs' links", SYMPTOM
        if len(gap.slow.trace.ranks) == 1:
            where = "either on the wire or in waiting for a rank that is not in this trace"
            advice, strength = "compare the traces of all ranks", 0.7 * SYMPTOM
        yield Suspicion(
            "gpu-kernel",
            f"{subjects(collectives)} takes longer in {gap.slow.name}, {where}",
            match_costs(gap, collectives),
            advice,
            share_of(collectives) - max(0, share),
            strength,
            variables="NCCL_",
            libraries=("nccl",),
        )
