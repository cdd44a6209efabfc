"""The slow side holds more memory at its peak, or keeps more after every call."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import (
    EXPLAIN,
    package_clause,
    remedy_for,
    suspect_package,
)
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_proto.series import MEMORY_GROWTH

_MOST_SITES = 3


def find(gap: Gap) -> Finding | None:
    sites = gap.at("allocation")
    share = sum(site.share for site in sites)
    if share < SUPPORT:
        return None
    package, extra = suspect_package(gap), gap.amount(gap.seconds)
    holds = (
        f"keeps {extra} more after every call"
        if gap.slow.series == MEMORY_GROWTH
        else f"holds {extra} more at its peak"
    )
    notable = [site for site in sites if site.share > describe.NOTABLE_SHARE] or sites[:1]
    where = f"{sites[0].share:.0%} of that is allocated in {sites[0].name}"
    return Finding(
        "memory-growth",
        f"{gap.slow.name} {holds}, and {where}{package_clause(gap, package)}",
        [describe.hotspot_cost(gap, site) for site in notable[:_MOST_SITES]],
        remedy_for(gap, package, EXPLAIN),
        share,
        suspects=[("package", package)] if package else [],
    )
