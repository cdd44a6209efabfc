"""One rank reaches the collectives late, and the others wait for it inside theirs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.rules.suspicion import Suspicion, match_costs, share_of, subjects
from fleet_coordinator.analysis.kernels.timeline import Timeline, figure_of, is_communication, kernel_seconds, summed
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_coordinator.traces.trace import PerStep, Rank
from fleet_coordinator.wording import units

# Of a step.
_LEAST_LAG = 0.05
# Between two ranks that nothing ties together, with several steps and with one.
_RANK_FLOORS = 0.15, 0.30


@dataclass(frozen=True)
class Straggler:
    rank: str
    # How much longer the usual rank waits in each step.
    lag: float
    evidence: list[str]
    # Whether its kernels are late, as opposed to its host.
    is_on_gpu: bool
    # Whether collectives show the others waiting.
    is_awaited: bool = True

    def words(self, side: str) -> str:
        if self.is_awaited:
            return f"the other ranks of {side} wait {units.seconds(self.lag)} a step for {self.rank}"
        return f"the other ranks of {side} are {units.seconds(self.lag)} a step ahead of {self.rank}"


def _slowest_of(side: Timeline) -> Straggler | None:
    """Without collectives, the rank that takes the longest over as many kernels as the others."""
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
    """The rank that spends the least time in collectives, if its own work also takes the longest."""
    ranks = side.trace.ranks
    waits = [figure_of(kernel_seconds(rank, is_communication)) for rank in ranks]
    if len(ranks) < 2:
        return None
    if not all(wait.value for wait in waits):
        return _slowest_of(side)
    late = min(range(len(ranks)), key=lambda place: waits[place].value)
    rank, others = ranks[late], [place for place in range(len(ranks)) if place != late]
    usual = median(waits[place].value for place in others)
    spread = max(waits[late].spread or 0, median(waits[place].spread or 0 for place in others))
    lag = usual - waits[late].value
    if lag <= max(spread, _LEAST_LAG * median(rank.wall)):
        return None

    def computing(of: Rank) -> PerStep:
        return kernel_seconds(of, lambda work: not is_communication(work))

    def idle(of: Rank) -> PerStep:
        return summed(of, list(of.idle.values()))

    figures = {"in collectives": (waits[late].value, usual)}
    for what, steps_of in (("in other kernels", computing), ("idle", idle)):
        figures[what] = median(steps_of(rank)), median(median(steps_of(ranks[place])) for place in others)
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
        yield Suspicion(
            "straggler",
            f"the other ranks of {gap.slow.name} {'wait for' if late.is_awaited else 'are ahead of'} {late.rank}, "
            + ("whose kernels take longer" if late.is_on_gpu else "whose GPU waits for its host"),
            late.evidence,
            f"check {late.rank}'s "
            + (
                "GPU for throttling and other processes, and its share of the work"
                if late.is_on_gpu
                else "CPUs, NUMA node and data loader"
            ),
            share,
            DIRECT,
            variables="CUDA_VISIBLE_DEVICES|AFFINITY|PROC_BIND",
            params=".",
        )
    collectives = [(match, part) for match, part in gap.slower if match.is_communication]
    if collectives and share_of(collectives) > 2 * share:
        is_alone = len(gap.slow.trace.ranks) == 1
        yield Suspicion(
            "gpu-kernel",
            f"{subjects(collectives)} takes longer in {gap.slow.name}"
            + (
                ", either on the wire or in waiting for a rank that is not in this trace"
                if is_alone
                else ", on all ranks"
            ),
            match_costs(gap, collectives),
            "compare the traces of all ranks"
            if is_alone
            else "compare NCCL's version and variables, and the GPUs' links",
            share_of(collectives) - max(0, share),
            SYMPTOM * (0.7 if is_alone else 1),
            variables="NCCL_",
            libraries=("nccl",),
        )
