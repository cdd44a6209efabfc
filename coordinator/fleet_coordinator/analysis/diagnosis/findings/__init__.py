"""Links a gap's hotspots to what differs. Each rule is one file, and describes a mechanism, never a known case."""

from fleet_coordinator.analysis.diagnosis.findings import (
    affinity,
    allocator,
    blas,
    call_explosion,
    changed_code,
    denormals,
    dtype_fallback,
    gpu,
    openmp_multiple,
    openmp_runtime,
    oversubscription,
    pure_python,
    recompilation,
    simd,
    unoptimised,
)
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.strengths import SUPPORT, SYMPTOM

# Of two that are about as likely, the earlier is the more specific.
_MECHANISMS = (
    *(openmp_multiple, affinity, oversubscription, openmp_runtime, recompilation, dtype_fallback, unoptimised),
    *(blas, simd, denormals, allocator, pure_python, call_explosion),
)
_EXPLAINED = 0.5
# Beside the likeliest.
_WORTH_SAYING = 0.3


def find(gap: Gap) -> list[Finding]:
    """The likeliest first."""
    found = gpu.find(gap)
    # A host that waits for its GPU seems slow wherever it waits.
    if not (gap.is_on_gpu or any(finding.likelihood > SYMPTOM for finding in found)):
        on_host = [finding for rule in _MECHANISMS if (finding := rule.find(gap)) and finding.share >= SUPPORT]
        if all(finding.likelihood < _EXPLAINED for finding in on_host):
            on_host += filter(None, [changed_code.find(gap)])
        found = on_host + [finding for finding in found if all(finding.kind != other.kind for other in on_host)]
    least = max((finding.likelihood for finding in found), default=0) * _WORTH_SAYING
    found = [finding for finding in found if finding.likelihood >= least]
    return sorted(found, key=lambda finding: -round(finding.likelihood * 5))
