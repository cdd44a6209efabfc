"""Rules for a slow side that runs more kernels: it lacks a fused kernel, calls ops more often, or calls new ops."""

from collections.abc import Iterator

from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.rules.suspicion import (
    Suspicion,
    contrast,
    match_costs,
    share_of,
    subject,
    subjects,
    times,
)
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_coordinator.wording import units

_FEWER_LAUNCHES = 0.8
# If the extra work takes over this many times the lost fused kernel's time, that kernel cannot be what replaced it.
_MOST_GAIN = 30


def find(gap: KernelGap) -> Iterator[Suspicion]:
    computing = [(match, share) for match, share in gap.slower if not match.is_communication]
    more = [(m, share * min(1, m.from_calls / m.extra)) for m, share in computing if m.first.work and m.from_calls > 0]
    more.sort(key=lambda each: -each[1])
    new = [(match, share) for match, share in computing if not match.first.work]
    counts = units.count(gap.fast.launches), units.count(gap.slow.launches)
    launches = contrast(gap, f"{gap.slow.trace.work_noun} a {gap.unit}", *counts)
    fused = [
        match
        for match in sorted(gap.matches, key=lambda match: match.extra)
        if (old := match.kernels[0]) and old.is_fused and match.second.launches < _FEWER_LAUNCHES * match.first.launches
    ]
    saved = -sum(match.extra for match in fused)
    if (
        fused
        and 0 < share_of([*more, *new]) * gap.seconds < _MOST_GAIN * saved
        and gap.slow.launches > gap.fast.launches
    ):
        instead, kernel = sorted([*more, *new], key=lambda each: -each[1]), fused[0].kernels[0]
        assert kernel
        lost = times(gap, kernel.name, fused[0].first.seconds.value, fused[0].second.seconds.value)
        yield Suspicion(
            "gpu-kernel",
            f"{gap.fast.name} runs the fused kernel {kernel.name}, where {gap.slow.name} runs "
            f"{subjects(instead)} unfused",
            [*match_costs(gap, instead), lost, launches],
            "find why the fused kernel is not chosen: its package, the dtype, a mask, or torch.compile being off",
            share_of(instead),
            DIRECT,
            variables=r"SDPA|FLASH|FUSE|^NVTE_|^TORCH(DYNAMO|INDUCTOR|_COMPILE)|^PYTORCH_JIT",
            params=".",
        )
        return
    if more:
        first = more[0][0]
        fast, slow = ("once" if n == 1 else f"{units.count(n)} times" for n in (first.first.calls, first.second.calls))
        yield Suspicion(
            "call-explosion",
            f"{gap.slow.name} calls {subject(first)} {slow} in each {gap.unit}, and {gap.fast.name} {fast}",
            [*match_costs(gap, more), launches],
            "the time is in more calls, and not in slower ones: look for what makes them, such as recomputation",
            share_of(more),
            SYMPTOM,
            params=".",
        )
    if new:
        yield Suspicion(
            "changed-code",
            f"{gap.slow.name} runs {subjects(new)} on the {gap.device}, and {gap.fast.name} does not",
            [*match_costs(gap, new), launches],
            "look for the code or the setting that adds this work",
            share_of(new),
            SYMPTOM,
            params=".",
        )
