"""Finds what a reader must know about a suite as a whole."""

from collections.abc import Iterator

from fleet_coordinator.analysis.facts.cpus import cpu_name
from fleet_coordinator.analysis.suites.results import SuiteResult
from fleet_coordinator.analysis.warnings import Warning, package_warnings
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted


def suite_warnings(evidence: RunEvidence, suite: SuiteResult) -> Iterator[Warning]:
    for host in sorted(suite.hosts, key=lambda host: -len(host.cells))[:1] if evidence.run.is_pool else suite.hosts:
        for pair in host.whole_pairs():
            yield from package_warnings(pair)
    lost = [bool(host.problem) for host in evidence.hosts.values()]
    has_lost_host = all(lost) if evidence.run.is_pool else any(lost)
    if suite.unfinished and evidence.status in ("complete", "partial") and not has_lost_host:
        summary = f"the budget was spent with {counted(len(suite.unfinished), 'benchmark')} unsettled"
        yield Warning("budget", f"{summary}; raise measure.budget, or go on with `fleet resume {evidence.run.id}`")
    if evidence.run.is_pool:
        kinds: dict[str, list[str]] = {}
        for name in dict.fromkeys(known.cell.host for known in suite.cells if known.trials):
            if welcome := evidence.hosts[name].welcome:
                kinds.setdefault(cpu_name(welcome.facts), []).append(name)
        if len(kinds) > 1:
            described = "; ".join(f"{kind} in {listed(names, 3)}" for kind, names in kinds.items())
            summary = f"the pool's hosts are not of one kind ({described}), so a gap may show on only some of them"
            yield Warning("unlike-pool", summary)
