"""The slow side imports modules that the fast side does not, or keeps trying an import that fails."""

from packaging.utils import canonicalize_name

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import package_clause, remedy_for
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, package_of, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.imports import ImportCost, Node
from fleet_coordinator.wording import units
from fleet_coordinator.wording.names import listed

_MOST_NAMED = 3


def find(gap: Gap) -> Finding | None:
    costs = [cost for cost in gap.imports.costs if cost.kind != "slower" and cost.hotspot.share > 0]
    if not costs:
        return None
    alike = [cost for cost in costs if cost.kind == costs[0].kind]
    return (_of_failing if costs[0].kind == "failing" else _of_new)(gap, alike)


def _line(gap: Gap, node: Node) -> list[str]:
    return [text for text in [gap.sources.text_at(node.site, node.record.site.line)] if text]


def _of_failing(gap: Gap, costs: list[ImportCost]) -> Finding:
    hotspot, node = costs[0].hotspot, costs[0].node
    top = hotspot.name.partition(".")[0]
    # A failed import has no package of its own, but the fast side's libraries or its name may tell which would give it.
    lacking = gap.fast.packages.keys() - gap.slow.packages.keys()
    known = (each.package for each in gap.fast.profile.functions if each.file.split("/")[0].removesuffix(".py") == top)
    provider = next((name for name in (canonicalize_name(top), *known) if name in lacking), "")
    times = f"{units.count(hotspot.slow.calls or 0)} times {describe.per_call(gap)}"
    summary = f"{node.site} tries to import {hotspot.name} {times}, and fails"
    if provider:
        summary += f"; {gap.fast.name} has {provider} {gap.fast.version(provider)}, and {gap.slow.name} has none"
    package = provider or (node.site.package if node.site.package in gap.changed_packages else "")
    remedy = package_of(gap.fast, provider) if provider else remedy_for(gap, package, f"install {top}, or try it once")
    return Finding(
        "import",
        summary + ("" if provider else package_clause(gap, package)),
        [*(describe.hotspot_cost(gap, cost.hotspot) for cost in costs[:2]), *_line(gap, node)],
        remedy,
        sum(cost.hotspot.share for cost in costs),
        suspects=[("package", package)] if package else [],
    )


def _of_new(gap: Gap, costs: list[ImportCost]) -> Finding:
    first, node = costs[0].hotspot, costs[0].node
    notable = [cost.hotspot for cost in costs if cost.hotspot.share >= describe.NOTABLE_SHARE] or [first]
    names = [hotspot.name for hotspot in notable if hotspot.caller == first.caller]
    importer = node.site.file if first.caller == "__main__" else first.caller
    # The nearest importer that differs has asked for the module, unless that importer only found it newly installed.
    importers = (each.site.package for each in reversed(node.path))
    package = next((name for name in importers if name in gap.changed_packages and name != "python"), "")
    is_same_code = gap.sources.change(node.site, node.record.site.line).state == "same"
    if first.package in gap.changed_packages and (
        not package or (is_same_code and not gap.fast.version(first.package))
    ):
        package = first.package
    if not package and node.site.package == "python" and "python" in gap.changed_packages:
        package = "python"
    evidence = [describe.hotspot_cost(gap, hotspot) for hotspot in notable[:_MOST_NAMED]]
    chain = [*dict.fromkeys(each.record.module for each in (*node.path, *_heaviest_below(node)[:_MOST_NAMED]))]
    if len(chain) > 2:
        evidence.append(f"who imports what: {' → '.join(chain)}")
    advice = f"import {first.name} where it is needed"
    remedy = remedy_for(gap, package, advice) if package else same_variables(gap, gap.changed_variables("^PYTHONPATH$"))
    return Finding(
        "import",
        f"{importer} now imports {listed(names, _MOST_NAMED)}{package_clause(gap, package)}",
        [*evidence, *_line(gap, node)],
        remedy or Remedy(advice=advice),
        sum(cost.hotspot.share for cost in costs),
        suspects=[("package", name) for name in {package, first.package} if name in gap.changed_packages],
    )


def _heaviest_below(node: Node) -> list[Node]:
    """Follows the imports down for as long as one of them holds most of the time."""
    child = max(node.children, key=lambda child: child.seconds, default=None)
    return [child, *_heaviest_below(child)] if child and child.seconds > 0.6 * node.seconds else []
