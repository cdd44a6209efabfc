"""The time goes to Python's garbage collector."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import package_clause, remedy_for, suspect_package
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.wording import units


def find(gap: Gap) -> Finding | None:
    share = gap.system("garbage collection")
    if not share:
        return None
    package = suspect_package(gap)
    evidence = describe.system_costs(gap, "garbage collection")
    if gap.imports.taken:
        activities = [side.profile.activity for side in gap.sides]
        counts = (f"{units.count(each.collections)} ({units.count(each.full_collections)} full)" for each in activities)
        evidence.append(describe.contrast(gap, f"collections {describe.per_call(gap)}", *counts))
    return Finding(
        "gc",
        f"{gap.slow.name} spends {share:.0%} of the gap in garbage collection{package_clause(gap, package)}",
        [*evidence, *(describe.hotspot_cost(gap, hotspot) for hotspot in gap.at("python")[:1])],
        remedy_for(gap, package, "make fewer containers, or try gc.freeze() or a higher gc.set_threshold()"),
        share,
        suspects=[("package", package)] if package else [],
    )
