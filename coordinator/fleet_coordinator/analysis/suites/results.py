"""Joins a suite's sweeps and confirmations into one cell for each benchmark and side, and their comparisons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fleet_coordinator.analysis.outliers.kinds import HostKind, kinds_of
from fleet_coordinator.analysis.outliers.standings import compare_benchmarks, stand_ins
from fleet_coordinator.analysis.statistics.comparisons import Comparison, compare, twin_key, unpaired
from fleet_coordinator.analysis.suites.hosts import HostSuite, is_inside
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence

NO_OTHER_SIDE = "no other side runs it"


@dataclass(frozen=True)
class OneSided:
    """A benchmark that some cells of a host lack, since they do not define it, or not with these parameters."""

    benchmark: str
    has: list[CellEvidence]
    lacks: list[CellEvidence]


@dataclass
class SuiteResult:
    hosts: list[HostSuite]
    names: list[str] = field(default_factory=list)
    cells: list[CellEvidence] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    # The plans of single benchmarks that count. In a pool, a lost host may have left others.
    plans: list[PlanEvidence] = field(default_factory=list)
    one_sided: list[OneSided] = field(default_factory=list)
    # The benchmarks that need more sweeps, rounds or profiles.
    unfinished: list[str] = field(default_factory=list)
    host_kinds: list[HostKind] = field(default_factory=list)


def is_suite_run(evidence: RunEvidence) -> bool:
    return any(plan.suite for plan in evidence.plans)


def host_suites(evidence: RunEvidence) -> list[HostSuite]:
    return [HostSuite(plan, evidence.plans) for plan in evidence.plans if plan.suite]


def furthest(members: Sequence[HostSuite]) -> dict[str, HostSuite]:
    """Returns, for each benchmark, the member that speaks for it: of those with most sides, the one most advanced."""
    listing: dict[str, list[HostSuite]] = {}
    for member in members:
        for name in member.names:
            listing.setdefault(name, []).append(member)

    def best(name: str, among: list[HostSuite]) -> HostSuite:
        return max(among, key=lambda each: (len(list(each.lines(name))), each.progress(name), len(each.cells)))

    return {name: best(name, among) if among[1:] else among[0] for name, among in listing.items()}


def conclude_suite(evidence: RunEvidence) -> SuiteResult:
    result = SuiteResult(host_suites(evidence))
    result.names = [*dict.fromkeys(name for host in result.hosts for name in host.names)]
    if evidence.run.is_pool:
        chosen = furthest(result.hosts)
        # What failed on a member that speaks for no benchmark has cost nothing.
        counting = [*dict.fromkeys(chosen.values())] or result.hosts
        result.cells += {twin_key(known.cell): known for host in counting for known in _failures(host)}.values()
        for name in result.names:
            _add_benchmark(result, evidence, chosen[name], name)
    else:
        result.cells += [known for host in result.hosts for known in _failures(host)]
        listed = [(host, set(host.names)) for host in result.hosts]
        for name in result.names:
            for host in (host for host, names in listed if name in names):
                _add_benchmark(result, evidence, host, name)
    result.host_kinds = kinds_of(evidence, result.cells)
    confirmed = compare(replace(evidence, plans=result.plans))
    result.comparisons += [found for found in confirmed if found.primary]
    result.comparisons += [] if evidence.run.is_pool else _across_hosts(result, evidence)
    result.comparisons += [found for found in confirmed if not found.primary]
    return result


def _failures(host: HostSuite) -> list[CellEvidence]:
    return [*(known for known in host.plan.cells.values() if known.problem), *_lost_modules(host)]


def _lost_modules(host: HostSuite) -> Iterator[CellEvidence]:
    """Yields a cell for each module that failed or skipped itself, unless another side tells its benchmarks' names."""
    for known in host.cells:
        for module in host.modules(known):
            if host.is_wanted(known, module) and not any(is_inside(n, module.name) for n in host.names):
                problem = module.problem if module.HasField("problem") else None
                yield replace(host.swept(known, module.name), problem=problem, skipped=module.skipped)


def _add_benchmark(result: SuiteResult, evidence: RunEvidence, host: HostSuite, name: str) -> None:
    own, is_finished = host.own_plans.get(name), host.is_finished(name)
    has_own = own is not None and any(known.trials or known.problem for known in own.cells.values())
    confirming = own.cells if own and has_own else {}
    result.plans += [own] if own and has_own else []
    result.unfinished += [] if is_finished else [name]
    for line in host.lines(name):
        if line.kind and not any(known.skipped for known in line.cells):
            baseline, candidate = line.cells
            if not all(known.cell.id in confirming for known in line.cells):
                judged = line.screening.judgement, line.screening.sweeps, candidate.main_series
                found = Comparison(line.kind, baseline, candidate, *judged, primary=True, is_diagnosed=False)
                result.comparisons.append(found)
    lacks = []
    for whole in host.cells:
        swept = host.swept(whole, name)
        if host.has(whole, name):
            known = confirming.get(swept.cell.id, swept)
            problem = known.problem or (None if is_finished else evidence.hosts[host.host].problem)
            known = known if problem is known.problem else replace(known, problem=problem)
            is_unmatched = is_finished and known.status == "pending"
            result.cells.append(replace(known, skipped=NO_OTHER_SIDE) if is_unmatched else known)
        elif module := next((each for each in host.modules(whole) if is_inside(name, each.name)), None):
            problem = module.problem if module.HasField("problem") else None
            result.cells.append(replace(swept, problem=problem, skipped=module.skipped))
        else:
            lacks.append(whole)
    if lacks:
        result.one_sided.append(OneSided(name, [whole for whole in host.cells if host.has(whole, name)], lacks))


def _across_hosts(result: SuiteResult, evidence: RunEvidence) -> list[Comparison]:
    timed = [known for known in result.cells if known.trials]
    margin = result.hosts[0].plan.plan.measure.unpaired_margin
    within = compare_benchmarks(result.host_kinds, timed, margin, len(result.names))
    reference, *rest = stand_ins(evidence, result.host_kinds, timed, within)
    first = {twin_key(known.cell): known for known in timed if known.cell.host == reference}
    others = (known for known in timed if known.cell.host in rest and twin_key(known.cell) in first)
    pairs = ((first[twin_key(known.cell)], known) for known in others)
    return within + [found for pair in pairs for found in unpaired("host", *pair, margin, len(result.names))]
