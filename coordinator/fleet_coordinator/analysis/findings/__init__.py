"""Links a gap's hotspots to what differs. Each rule is one file, and describes a mechanism, never a known case."""

from fleet_coordinator.analysis.findings import (
    affinity,
    allocator,
    blas,
    call_explosion,
    changed_code,
    denormals,
    dtype_fallback,
    openmp_multiple,
    openmp_runtime,
    oversubscription,
    pure_python,
    recompilation,
    simd,
    unoptimised,
)
from fleet_coordinator.analysis.findings.finding import SUPPORT, Finding
from fleet_coordinator.analysis.gap import Gap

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
    found = [finding for rule in _MECHANISMS if (finding := rule.find(gap)) and finding.share >= SUPPORT]
    if all(finding.likelihood < _EXPLAINED for finding in found):
        found += filter(None, [changed_code.find(gap)])
    least = max((finding.likelihood for finding in found), default=0) * _WORTH_SAYING
    found = [finding for finding in found if finding.likelihood >= least]
    return sorted(found, key=lambda finding: -round(finding.likelihood * 5))
