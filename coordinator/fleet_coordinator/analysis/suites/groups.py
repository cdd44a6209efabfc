"""Groups a suite's gaps by a hotspot that they share, so that one cause is told, explained and bisected once."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_proto.benchmark_names import split_name

Member = tuple[Comparison, Diagnosis]

# A hotspot stands for a gap from this share on.
_LEAST_SHARE = 0.3
# Between hotspots that as many gaps share, a function says more than a symbol.
_LEVELS = "op", "kernel", "python", "native", "allocation", "import"


@dataclass(frozen=True)
class Group:
    # The largest gap first. It stands for the group.
    members: list[Member]
    # The first member's hotspot that all members share. Without one, they are one function with several parameters.
    hotspot: Hotspot | None

    @property
    def leader(self) -> Comparison:
        return self.members[0][0]

    @property
    def is_regression(self) -> bool:
        return self.leader.judgement.verdict == "slower"


def size_of(comparison: Comparison) -> float:
    """A gap without a ratio comes from a timeout or from a figure of zero, and so is the largest."""
    return abs(math.log(comparison.judgement.ratio)) if comparison.judgement.ratio else math.inf


def _telling(diagnosis: Diagnosis) -> dict[tuple[str, str], Hotspot]:
    """Leaves out the interpreter, the system and shared libraries, where gaps of any cause may show."""
    gap = diagnosis.gap
    large = (found for found in diagnosis.hotspots if found.share >= _LEAST_SHARE and found.level in _LEVELS)
    return {
        (found.level, found.name): found
        for found in large
        if gap
        and not gap.says_little(found)
        and (found.level != "native" or (found.package in gap.changed_packages and found.package != "python"))
    }


def _sides(comparison: Comparison, is_pool: bool) -> Hashable:
    cells = (side.cell for side in comparison.sides)
    places = tuple(("" if is_pool else cell.host, cell.variant, cell.matrix.SerializeToString()) for cell in cells)
    return places, comparison.judgement.verdict, comparison.series


def _rank(shared: list[Hotspot]) -> tuple[float, ...]:
    first = shared[0]
    return len(shared), bool(first.package), -_LEVELS.index(first.level), sum(found.share for found in shared)


def _grouped(members: list[Member]) -> Iterator[Group]:
    """`members` are of the same two sides, the largest gap first."""
    left = dict(enumerate(_telling(diagnosis) for _, diagnosis in members))
    while True:
        holders: dict[tuple[str, str], list[int]] = {}
        for place, hotspots in left.items():
            for key in hotspots:
                holders.setdefault(key, []).append(place)
        if not holders:
            break

        best = max(holders, key=lambda key: _rank([left[place][key] for place in holders[key]]))
        yield Group([members[place] for place in holders[best]], left[holders[best][0]][best])
        for place in holders[best]:
            del left[place]
    by_function: dict[tuple[str, ...], list[Member]] = {}
    for place in left:
        by_function.setdefault(tuple(split_name(members[place][0].benchmark)[0]), []).append(members[place])
    yield from (Group(siblings, None) for siblings in by_function.values())


def groups_of(gaps: Iterable[Member], is_pool: bool) -> list[Group]:
    """Returns the regressions first, and the largest first among each kind."""
    by_sides: dict[Hashable, list[Member]] = {}
    for member in sorted(gaps, key=lambda member: -size_of(member[0])):
        by_sides.setdefault(_sides(member[0], is_pool), []).append(member)
    groups = (group for members in by_sides.values() for group in _grouped(members))
    return sorted(groups, key=lambda group: (not group.is_regression, -size_of(group.leader)))
