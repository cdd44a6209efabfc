"""Applies the rules that need only two traces."""

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.rules import idle_gpu, more_calls, slower_calls, stragglers
from fleet_coordinator.analysis.kernels.rules.suspicion import Suspicion, share_of
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_coordinator.traces.kernel_names import GRAPH


def suspicions(gap: KernelGap) -> list[Suspicion]:
    """The likeliest of each kind, the likeliest first."""
    rules = (slower_calls, more_calls) if gap.device == "CPU" else (stragglers, slower_calls, more_calls, idle_gpu)
    found = [each for rule in rules for each in rule.find(gap)]
    found = [each for each in found if each.share >= SUPPORT]
    if any(each.kind == "straggler" for each in found):
        # The mean over the ranks holds part of the straggler's own delay.
        found = [each for each in found if each.kind != "gpu-idle"]
    best: dict[str, Suspicion] = {}
    for each in sorted(found, key=lambda each: -min(1, each.share) * each.strength):
        best.setdefault(each.kind, each)
    return list(best.values())


def unexplained_slowness(gap: KernelGap) -> str:
    """In words, if much of the gap is in kernels for which no rule can be to blame."""
    same = [
        (match, share)
        for match, share in slower_calls.slower_calls(gap)
        if match.family != GRAPH
        and not match.swap
        and (match.first.shapes, match.first.dtypes) == (match.second.shapes, match.second.dtypes)
    ]
    if share_of(same) < SUPPORT or gap.fast.trace.gpu != gap.slow.trace.gpu or gap.device == "CPU":
        return ""
    return (
        f"{share_of(same):.0%} of the gap is in kernels that {gap.slow.name} runs just as {gap.fast.name} does, only "
        f"slower: its GPU may be throttled or shared{'' if same[0][0].second.shapes else ', or their inputs larger'}"
    )
