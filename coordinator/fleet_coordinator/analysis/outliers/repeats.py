"""Finds the gaps between variants that only repeat, on another host of one kind, what a usual host shows."""

from collections import Counter
from collections.abc import Sequence

from fleet_coordinator.analysis.outliers.kinds import HostKind
from fleet_coordinator.analysis.outliers.standings import distances_from_median
from fleet_coordinator.analysis.statistics.comparisons import Comparison, twin_key


def cells_with_odd_ratios(comparisons: Sequence[Comparison]) -> set[str]:
    """Returns the ids of the cells whose ratio to their baseline stands out among the hosts."""
    return {each.candidate.cell.id for each in comparisons if each.relative_to and each.standing == "outlier"}


def repeated_gaps(comparisons: Sequence[Comparison], kinds: Sequence[HostKind]) -> list[Comparison]:
    """The most usual host that shows a gap stands for its kind. A host whose ratio stands out keeps its own gap."""
    kind_of = {host: number for number, kind in enumerate(kinds) for host in kind.hosts}
    apart = cells_with_odd_ratios(comparisons)
    of_kinds = (each for each in comparisons if each.paired and each.candidate.cell.host in kind_of)
    gaps = [each for each in of_kinds if each.shows_gap and each.candidate.cell.id not in apart]
    distances = distances_from_median([each for each in comparisons if each.standing])
    counts = Counter(each.candidate.cell.host for each in gaps if each.primary)
    taken: dict[object, Comparison] = {}
    repeated = []
    for gap in sorted(gaps, key=lambda each: (-counts[each.candidate.cell.host], distances[each.candidate.cell.host])):
        sides = (twin_key(side.cell) for side in gap.sides)
        key = kind_of[gap.candidate.cell.host], *sides, gap.series, gap.judgement.verdict
        if taken.setdefault(key, gap) is not gap:
            repeated.append(gap)
    return repeated
