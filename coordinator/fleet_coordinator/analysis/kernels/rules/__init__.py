"""The rules that suggest a gap's cause from two traces alone. Each module's `find(gap)` yields suspicions."""

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.rules import idle_gpu, more_calls, slower_calls, stragglers
from fleet_coordinator.analysis.kernels.rules.suspicion import Suspicion, share_of
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_coordinator.traces.kernel_names import GRAPH


def suspicions(gap: KernelGap) -> list[Suspicion]:
    """Returns the likeliest suspicion of each kind, the likeliest first."""
    rules = (slower_calls, more_calls) if gap.device == "CPU" else (stragglers, slower_calls, more_calls, idle_gpu)
    found = [each for rule in rules for each in rule.find(gap) if each.share >= SUPPORT]
    if any(each.kind == "straggler" for each in found):
        # The straggler's own delay also shows as idle time in the mean over the ranks, so do not report it twice.
        found = [each for each in found if each.kind != "gpu-idle"]
    best: dict[str, Suspicion] = {}
    for each in sorted(found, key=lambda each: -min(1, each.share) * each.strength):
        best.setdefault(each.kind, each)
    return list(best.values())


def unexplained_slowness(gap: KernelGap) -> str:
    """Returns a warning's text if much of the gap is in the very same kernels on the same model of GPU."""
    same = [
        (match, share)
        for match, share in slower_calls.slower_per_call(gap)
        if match.family != GRAPH
        and not match.swap
        and (match.first.shapes, match.first.dtypes) == (match.second.shapes, match.second.dtypes)
    ]
    if share_of(same) < SUPPORT or gap.fast.trace.gpu != gap.slow.trace.gpu or gap.device == "CPU":
        return ""
    doubt = "" if same[0][0].second.shapes else ", or their inputs larger"
    return (
        f"{share_of(same):.0%} of the gap is in kernels that {gap.slow.name} shares with {gap.fast.name} but runs "
        f"slower: its GPU may be throttled or shared{doubt}"
    )
