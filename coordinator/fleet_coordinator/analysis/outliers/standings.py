"""Compares each host with the median host of its kind, and keeps only the gaps that stand out of the kind's scatter."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median as median_of

from fleet_coordinator.analysis.outliers.kinds import FEWEST_HOSTS, HostKind
from fleet_coordinator.analysis.outliers.medians import log_costs, median_place
from fleet_coordinator.analysis.outliers.scatter import standing_out
from fleet_coordinator.analysis.statistics import comparisons, verdicts
from fleet_coordinator.analysis.statistics.comparisons import Comparison, Standing, twin_key
from fleet_coordinator.analysis.statistics.pairs import JudgedPair
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.series import FIRST_CALL, TIME

# Stands for the logarithm of a ratio against zero.
_BOUNDLESS = 100.0


@dataclass(frozen=True)
class _Ranking:
    """The comparisons of one figure, such as one variant's time, across the hosts of a kind."""

    compared: list[Comparison]
    # The log ratios of the hosts that have no comparison: the median host, and any whose figure needs none.
    others: list[float] = field(default_factory=lambda: [0.0])


def compare_hosts(evidence: RunEvidence, kinds: Sequence[HostKind]) -> list[Comparison]:
    """Returns all comparisons across the hosts of a run that has these kinds."""
    margin = evidence.plans[0].plan.measure.unpaired_margin
    rankings: list[_Ranking] = []
    for kind in kinds:
        plans = [plan for plan in evidence.plans if plan.plan.host in kind.hosts]
        rankings += [*_of_cells(plans, margin), *_of_variants(plans, margin)]
    found = _judged(rankings, margin)
    by_host = {plan.plan.host: plan for plan in evidence.plans}
    first, *rest = stand_ins(evidence, kinds, evidence.cells, found)
    for host in (host for host in rest if first in by_host and host in by_host):
        found += comparisons.between_hosts(by_host[first], by_host[host])
    return found


def compare_benchmarks(
    kinds: Sequence[HostKind], cells: Sequence[CellEvidence], margin: float, family: int
) -> list[Comparison]:
    """Returns the comparisons of a suite's benchmarks within each kind."""
    rankings: list[_Ranking] = []
    for hosts in (set(kind.hosts) for kind in kinds):
        rankings += _of_benchmarks([known for known in cells if known.cell.host in hosts], margin, family)
    return _judged(rankings, margin)


def _judged(rankings: Sequence[_Ranking], margin: float) -> list[Comparison]:
    """All hosts and all of their figures share one error."""
    return [found for each in rankings for found in _with_standings(each, margin, verdicts.ERROR / len(rankings))]


def _of_benchmarks(cells: Sequence[CellEvidence], margin: float, family: int) -> Iterator[_Ranking]:
    """One host is the median for the whole suite, except for the benchmarks in which it is far from the middle."""
    twins: dict[object, dict[str, tuple[CellEvidence, list[float]]]] = {}
    for known in cells:
        if logs := log_costs(known, known.main_series, margin):
            twins.setdefault(twin_key(known.cell), {})[known.cell.host] = known, logs
    offsets: dict[str, dict[object, float]] = {}
    for key, timed in twins.items():
        middle = median_of(median_of(logs) for _, logs in timed.values())
        for host, (_, logs) in timed.items():
            offsets.setdefault(host, {})[key] = median_of(logs) - middle
    usual = [*offsets][median_place([[*own.values()] for own in offsets.values()])] if offsets else ""
    for key, timed in twins.items():
        is_near = abs(offsets[usual].get(key, math.inf)) < math.log1p(margin) / 2
        median = timed[usual if is_near else [*timed][median_place([logs for _, logs in timed.values()])]][0]
        others = (known for known, _ in timed.values() if known is not median)
        yield _Ranking([each for own in others for each in comparisons.unpaired("host", median, own, margin, family)])


def _of_cells(plans: Sequence[PlanEvidence], margin: float) -> Iterator[_Ranking]:
    twins: dict[object, list[CellEvidence]] = {}
    for known in (known for plan in plans for known in plan.cells.values() if known.trials):
        twins.setdefault(twin_key(known.cell), []).append(known)
    for cells in twins.values():
        for series in dict.fromkeys(series for known in cells for series in known.metrics) or [TIME]:
            timed = [(known, logs) for known in cells if (logs := log_costs(known, series, margin))]
            if len(timed) < 2:
                continue
            # Against a figure that gets no verdict, such as a latency above capacity, no host could be judged.
            usable = [each for each in timed if each[0].is_timed(series)] or timed
            median = usable[median_place([logs for _, logs in usable]) if len(timed) >= FEWEST_HOSTS else 0][0]
            others = [known for known, _ in timed if known is not median]
            found = [each for known in others for each in comparisons.unpaired("host", median, known, margin)]
            yield _Ranking([each for each in found if each.series == series])
            if series == TIME and (first_calls := [each for each in found if each.series == FIRST_CALL]):
                yield _of_first_calls(first_calls, cells)


def _of_first_calls(compared: list[Comparison], cells: Sequence[CellEvidence]) -> _Ranking:
    """Only a host whose first call has a gap of its own is compared by it, but all hosts show the scatter."""
    own, usual = {each.candidate.cell.id for each in compared}, compared[0].baseline.typical(FIRST_CALL) or 1
    figures = (known.typical(FIRST_CALL) for known in cells if known.cell.id not in own)
    return _Ranking(compared, [math.log(figure / usual) for figure in figures if figure])


def _of_variants(plans: Sequence[PlanEvidence], margin: float) -> Iterator[_Ranking]:
    """Ranks the hosts by each variant's ratio to the baseline."""
    twins: dict[object, list[tuple[JudgedPair, Sequence[float]]]] = {}
    for key, pair in (each for plan in plans for each in comparisons.variant_pairs(plan).items()):
        if logs := pair.log_ratios(pair.series):
            twins.setdefault(key, []).append((pair, logs))
    for timed in twins.values():
        median = timed[median_place([logs for _, logs in timed]) if len(timed) >= FEWEST_HOSTS else 0][0]
        others = (pair for pair, _ in timed if pair is not median)
        yield _Ranking([found for pair in others for found in comparisons.interaction(median, pair, margin)])


def log_ratio(comparison: Comparison) -> float | None:
    judgement = comparison.judgement
    if judgement.against_zero:
        return {"slower": _BOUNDLESS, "faster": -_BOUNDLESS}.get(judgement.verdict)
    return math.log(judgement.ratio) if judgement.ratio else None


def _with_standings(ranking: _Ranking, margin: float, error: float) -> list[Comparison]:
    logs = {place: log for place, each in enumerate(ranking.compared) if (log := log_ratio(each)) is not None}
    if len(logs) + len(ranking.others) < FEWEST_HOSTS:
        return ranking.compared
    apart = standing_out([*logs.values(), *ranking.others], error)
    judged = list(ranking.compared)
    for index, (place, log) in enumerate(logs.items()):
        found = judged[place]
        standing: Standing = "usual"
        if found.shows_gap:
            standing = "outlier" if index in apart else "scattered"
        elif index in apart and abs(log) > math.log1p(margin):
            standing = "suspect"
        judgement = replace(found.judgement, verdict="inconclusive", provisional=False)
        judged[place] = replace(
            found, standing=standing, judgement=judgement if standing == "scattered" else found.judgement
        )
    return judged


def distances_from_median(within: Sequence[Comparison]) -> defaultdict[str, float]:
    """Sums each host's log ratios to the median host, over all figures."""
    distances: defaultdict[str, float] = defaultdict(float)
    for found in within:
        distances[found.candidate.cell.host] += abs(log_ratio(found) or 0)
    return distances


def stand_ins(
    evidence: RunEvidence, kinds: Sequence[HostKind], cells: Sequence[CellEvidence], within: Sequence[Comparison]
) -> list[str]:
    """Returns the run's hosts, with each kind's most usual host in place of all of that kind.

    These are compared with the first of them, as the hosts of a small run are.
    """
    distances = distances_from_median(within)
    finished = Counter(known.cell.host for known in cells if known.status == "ok")
    usual = (min(kind.hosts, key=lambda host: (-finished[host], distances[host])) for kind in kinds)
    chosen = {host: stand_in for kind, stand_in in zip(kinds, usual, strict=True) for host in kind.hosts}
    return [*dict.fromkeys(chosen.get(host, host) for host in evidence.run.hosts)]


def explained_earlier(evidence: RunEvidence, known: Sequence[Comparison], ends: Sequence[set[str]]) -> list[Comparison]:
    """Compares those pairs of cells that are not among the `known` comparisons.

    `fleet explain` may have taken a host against another than today's median host, and its answers must not be lost.
    """
    compared = {frozenset(each.cell_ids) for each in known if each.kind == "host"}
    found = []
    for pair in (pair for pair in dict.fromkeys(map(frozenset, ends)) if pair not in compared):
        cells = [each for each in evidence.cells if each.cell.id in pair and each.trials]
        cells.sort(key=lambda each: list(evidence.run.hosts).index(each.cell.host))
        if len(cells) == 2:
            found += comparisons.unpaired("host", cells[0], cells[1], evidence.plans[0].plan.measure.unpaired_margin)
    return found
