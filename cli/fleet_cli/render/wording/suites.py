"""Words the outcome of a suite: its groups of gaps, and the benchmarks that have no gap."""

from collections import Counter
from collections.abc import Sequence

from fleet_cli.render.wording.gaps import shortened
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.suites.groups import Group
from fleet_coordinator.analysis.suites.results import NO_OTHER_SIDE
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording.names import listed, matrix_name
from fleet_coordinator.wording.units import counted


def main_comparisons(result: Result) -> list[Comparison]:
    return [found for found in result.comparisons if result.is_main(found)]


def side_name(result: Result, known: CellEvidence) -> str:
    """Names a benchmark's cell without the benchmark, and with its host only if several hosts ran the whole suite."""
    cell, run = known.cell, result.evidence.run
    host = cell.host if len(run.hosts) > 1 and not run.is_pool else ""
    variant = cell.variant if len(result.variants) > 1 else ""
    return " ".join(filter(None, [cell.run, host, variant, matrix_name(cell)]))


def sides_text(result: Result, comparison: Comparison) -> str:
    return f"{side_name(result, comparison.candidate)} against {side_name(result, comparison.baseline)}"


def folded(result: Result, by_sides: dict[str, list[Comparison]]) -> list[tuple[str, list[Comparison]]]:
    """Joins the comparisons of all hosts that have a median host, whose outliers are told apart."""
    hosts = {host for kind in result.host_kinds for host in kind.hosts}
    joined: dict[str, list[Comparison]] = {}
    for sides, own in by_sides.items():
        first, name = own[0], sides
        if first.standing:
            name = "each host against the median host"
        elif first.paired and first.candidate.cell.host in hosts:
            name = f"{first.names[1]} against {first.names[0]}, on {len(hosts)} hosts"
        joined.setdefault(name, []).extend(own)
    return list(joined.items())


def group_place(group: Group) -> str:
    """Says where a group's gaps lie, as in "these 7 are all in _unique1d". Empty if that is not known."""
    if not group.hotspot:
        return ""
    name, count = shortened(group.hotspot.name), len(group.members)
    return f"in {name}" if count == 1 else f"both are in {name}" if count == 2 else f"these {count} are all in {name}"


def verdict_counts(comparisons: Sequence[Comparison]) -> str:
    counts = Counter(found.judgement.verdict if found.is_judged else "not compared" for found in comparisons)
    words = "slower", "faster", "same", "inconclusive", "not compared"
    return ", ".join(f"{counts[word]:,} {word}" for word in words if counts[word])


def doubtful(result: Result) -> list[Comparison]:
    """Returns the inconclusive comparisons whose estimate is slower by more than the margin, the worst first."""
    margin = max((plan.plan.measure.margin for plan in result.evidence.plans), default=0.1)
    judged = (each for each in main_comparisons(result) if each.rounds and not any(s.problem for s in each.sides))
    found = (each for each in judged if each.judgement.is_in_doubt(margin))
    return sorted(found, key=lambda each: -(each.judgement.ratio or 0))


def failures(result: Result) -> list[tuple[str, list[CellEvidence]]]:
    """Returns each message with the cells that failed with it, unless their host did."""
    by_message: dict[str, list[CellEvidence]] = {}
    for known in result.cells:
        hosts = result.evidence.other_runs.get(known.cell.run, result.evidence).hosts
        if known.problem and known.problem != hosts[known.cell.host].problem:
            by_message.setdefault(known.problem.message, []).append(known)
    return list(by_message.items())


def cells_text(result: Result, cells: Sequence[CellEvidence]) -> str:
    """Names the cells' benchmarks, and their sides."""
    names = [*dict.fromkeys(known.cell.benchmark for known in cells if known.cell.benchmark)]
    sides = listed([*dict.fromkeys(filter(None, (side_name(result, known) for known in cells)))], 3)
    return " in ".join(filter(None, [listed(names, 2), sides]))


def left_out_sentences(result: Result) -> list[str]:
    """Lists the benchmarks that were skipped, and those that only some sides have."""
    sentences = []
    if skipped := [known for known in result.cells if known.skipped not in ("", NO_OTHER_SIDE)]:
        reasons = {known.cell.benchmark: known.skipped for known in skipped}
        named = listed([f"{name} ({shortened(reason)})" for name, reason in reasons.items()], 2)
        sentences.append(f"{len(reasons):,} skipped: {named}")
    by_sides: dict[str, list[str]] = {}
    for each in result.suite.one_sided if result.suite else ():
        by_sides.setdefault(listed([side_name(result, known) for known in each.has]), []).append(each.benchmark)
    sentences += [f"{len(names):,} only in {sides}: {listed(names, 3)}" for sides, names in by_sides.items()]
    return sentences


def suite_shape(result: Result) -> str:
    run, names = result.evidence.run, {known.cell.benchmark for known in result.cells} - {""}
    count = counted(len(result.suite.names) if result.suite else len(names), "benchmark")
    hosts = counted(len(run.hosts), "host")
    return f"{count} · {f'a pool of {hosts}' if run.is_pool else listed(list(run.hosts), 3)}"
