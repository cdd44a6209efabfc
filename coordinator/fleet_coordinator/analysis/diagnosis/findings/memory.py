"""The slow side holds more memory at its peak, or keeps more after every call."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import (
    EXPLAIN,
    culprit_of,
    package_clause,
    remedy_for,
    suspect_package,
)
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.hotspot import totals
from fleet_coordinator.analysis.hotspots.stacks import stacks_of
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_coordinator.wording.names import listed
from fleet_proto.series import MEMORY_GROWTH, TIME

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
    where, blame = f"{sites[0].share:.0%} of that is allocated in {sites[0].name}", culprit_of(gap, package)
    if blame and blame.function and blame.function.file and blame.share > 1.5 * sites[0].share:
        where = f"{blame.share:.0%} of that is allocated under {blame.function}"
    return Finding(
        "memory-growth",
        f"{gap.slow.name} {holds}, and {where}{package_clause(gap, package)}",
        [*(describe.hotspot_cost(gap, site) for site in notable[:_MOST_SITES]), *_possible_holders(gap)],
        remedy_for(gap, package, EXPLAIN),
        share,
        suspects=[("package", package)] if package else [],
    )


def _possible_holders(gap: Gap) -> Iterator[str]:
    """Where the code that allocates is the same, other code keeps the memory. That code has probably been passed it."""
    if not gap.blames or gap.blames[0].function:
        return
    callers = {function for function in gap.blames[0].path if function.package != "python"}
    timed = stacks_of(replace(gap.slow, series=TIME, seconds=gap.seconds), {})
    entries = totals(
        (inner, amount)
        for stacks in (gap.python.slow.joined, timed.joined)
        for stack, amount in stacks.items()
        for outer, inner in pairwise(stack)
        if (outer in callers or not outer.package) and inner.package in set(gap.changed_packages) - {"python"}
        if inner.name != "<module>" and inner not in callers
    )
    if named := [f"{each} of {each.package}" for each in sorted(entries, key=lambda each: -entries[each])]:
        yield "the code that allocates is the same on both sides, so other code keeps the memory"
        yield f"of what it calls, these may differ: {listed(named, _MOST_SITES)}"
