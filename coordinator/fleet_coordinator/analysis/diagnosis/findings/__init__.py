"""Links a gap's hotspots to what differs. Each rule is one file, and describes a mechanism, never a known case."""

from fleet_coordinator.analysis.diagnosis.findings import (
    affinity,
    allocator,
    blas,
    call_explosion,
    changed_code,
    clues,
    collection,
    denormals,
    dtype_fallback,
    gpu,
    imports,
    memory,
    openmp_multiple,
    openmp_runtime,
    oversubscription,
    pure_python,
    recompilation,
    simd,
    unoptimised,
    waiting,
)
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.strengths import SUPPORT, SYMPTOM

# The most specific rules come first, which decides the order of findings that are about equally likely.
_MECHANISMS = (
    *(openmp_multiple, affinity, oversubscription, openmp_runtime, recompilation, dtype_fallback, unoptimised),
    *(blas, simd, denormals, imports, waiting, collection, allocator, pure_python, call_explosion),
)
# The rules that need only Python's stacks, which is all that a set-up or a first call has.
_OF_STACKS = imports, collection, call_explosion
# If no mechanism reaches this likelihood, `changed_code` at least says where the time went.
_EXPLAINED = 0.5
# A finding is dropped if its likelihood is below this fraction of the highest.
_LEAST_RELATIVE_LIKELIHOOD = 0.3
# Likelihoods are noisy, so the ranking rounds them to this many steps between 0 and 1.
_RANKING_STEPS = 5


def find(gap: Gap) -> list[Finding]:
    """Returns the gap's findings, the likeliest first."""
    found = list(filter(None, [memory.find(gap)])) if gap.is_of_memory else _of_time(gap)
    least = max((finding.likelihood for finding in found), default=0) * _LEAST_RELATIVE_LIKELIHOOD
    found = [finding for finding in found if finding.likelihood >= least]
    found.sort(key=lambda finding: -round(finding.likelihood * _RANKING_STEPS))
    return [*(clues.added_to(finding, gap) for finding in found[:1]), *found[1:]]


def _of_time(gap: Gap) -> list[Finding]:
    found = gpu.find(gap)
    # Skip the CPU rules if the GPU explains the gap, since they would blame whatever code waits for the GPU.
    if gap.is_on_gpu or any(finding.likelihood > SYMPTOM for finding in found):
        return found
    rules = _MECHANISMS if gap.is_of_time else _OF_STACKS
    on_host = [finding for rule in rules if (finding := rule.find(gap)) and finding.share >= SUPPORT]
    if all(finding.likelihood < _EXPLAINED for finding in on_host):
        on_host += filter(None, [changed_code.find(gap)])
    return on_host + [finding for finding in found if all(finding.kind != other.kind for other in on_host)]
