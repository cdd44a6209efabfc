"""Which kernels of two traces do the same work: by the op and shapes that launched them, or else by their family."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from fleet_coordinator.analysis.hotspots.hotspot import Cost
from fleet_coordinator.analysis.hotspots.ops import op_key, op_name
from fleet_coordinator.analysis.kernels.timeline import Figure, Timeline, summed
from fleet_coordinator.traces.kernel_names import Kernel, decode
from fleet_coordinator.traces.trace import PerStep, Shapes, Work

# A rank's place in its trace, and some of its work.
Placed = tuple[int, Work]

# Shapes count as one op's if, taken together, their sizes are within this factor of the other's.
_NEAR = 1.25
_MOST_SHAPES = 200


def shapes_text(shapes: Shapes) -> str:
    return str([list(shape) for shape in shapes]) if shapes else ""


class Part:
    """One side of a match. Its figures are for one step, as a mean over the ranks."""

    def __init__(self, timeline: Timeline, placed: list[Placed]) -> None:
        self._timeline, self._placed = timeline, placed
        self.work = sorted((work for _, work in placed), key=lambda work: -work.total_seconds)
        self.total_seconds = sum(work.total_seconds for work in self.work)
        self.total_launches = sum(work.total_launches for work in self.work)

    def _figure(self, steps_of: Callable[[Work], PerStep]) -> Figure:
        ranks = self._timeline.trace.ranks
        lists: dict[int, list[PerStep]] = {}
        for place, work in self._placed:
            lists.setdefault(id(ranks[place]), []).append(steps_of(work))
        return self._timeline.figure(lambda rank: summed(rank, lists.get(id(rank), [])))

    @cached_property
    def seconds(self) -> Figure:
        return self._figure(lambda work: work.seconds)

    @cached_property
    def calls(self) -> float:
        """Of its op, or where there is none, of its kernels."""
        return self._figure(lambda work: work.calls).value or self.launches

    @cached_property
    def launches(self) -> float:
        return self._figure(lambda work: work.launches).value

    @cached_property
    def kernels(self) -> dict[Kernel, tuple[float, float]]:
        """Each one's part of the seconds and of the launches, the costliest first."""
        seconds: dict[Kernel, float] = {}
        launches: Counter[Kernel] = Counter()
        for work in self.work:
            kernel = decode(work.kernel)
            seconds[kernel] = seconds.get(kernel, 0) + work.total_seconds
            launches[kernel] += work.total_launches
        return {
            kernel: (seconds[kernel] / (self.total_seconds or 1), launches[kernel] / self.total_launches)
            for kernel in sorted(seconds, key=lambda kernel: -seconds[kernel])
        }

    @cached_property
    def launches_by_name(self) -> dict[str, float]:
        """As parts of all. One name may stand for kernels of several types."""
        parts: dict[str, float] = {}
        for kernel, (_, launches) in self.kernels.items():
            parts[kernel.name] = parts.get(kernel.name, 0) + launches
        return parts

    @property
    def shapes(self) -> Shapes:
        return self.work[0].shapes if self.work else ()

    @property
    def dtypes(self) -> tuple[str, ...]:
        return self.work[0].dtypes if self.work else ()

    @property
    def cost(self) -> Cost:
        kernels = () if self.work and self.work[0].is_op else tuple(kernel.name for kernel in self.kernels)
        return Cost(self.seconds.value, self.calls, shapes_text(self.shapes), self.dtypes, kernels[:5])


@dataclass(frozen=True)
class Match:
    first: Part
    second: Part
    by_op: bool

    @property
    def op(self) -> str:
        return op_name((self.second.work or self.first.work)[0].op) if self.by_op else ""

    @property
    def is_op(self) -> bool:
        """Whether it is of a CPU's ops, which stand in for kernels."""
        return (self.second.work or self.first.work)[0].is_op

    @property
    def replaced_op(self) -> str:
        """The first side's op, if that is another."""
        ours = op_name(self.first.work[0].op) if self.by_op and self.first.work else ""
        return ours if op_key(ours) != op_key(self.op) else ""

    @property
    def family(self) -> str:
        return decode((self.second.work or self.first.work)[0].kernel).family

    @property
    def within(self) -> str:
        return op_key((self.second.work or self.first.work)[0].within)

    @property
    def is_communication(self) -> bool:
        return self.family.startswith("NCCL")

    @property
    def is_at_one_size(self) -> bool:
        """Whether all of its calls have the same known shapes, or nearly."""
        ours, theirs = ({work.shapes for work in part.work} for part in (self.first, self.second))
        is_known = self.by_op and len(ours) == len(theirs) == 1 and all(ours)
        return is_known and _distance(self.first.shapes, self.second.shapes) <= math.log(_NEAR)

    @property
    def extra(self) -> float:
        return self.second.seconds.value - self.first.seconds.value

    @property
    def from_calls(self) -> float:
        """The extra seconds that the second side's number of calls would cost at the first side's speed."""
        first, second = self.first, self.second
        return first.seconds.value * (second.calls / first.calls - 1) if first.calls else self.extra

    @cached_property
    def swap(self) -> tuple[Kernel, Kernel] | None:
        """The kernel that the second side has given up, and the one that it runs instead, if they hold its time."""

        def risen(part: Part, other: Part) -> list[Kernel]:
            ours, theirs = part.launches_by_name, other.launches_by_name
            return [kernel for kernel in part.kernels if ours[kernel.name] > 1.5 * theirs.get(kernel.name, 0)]

        if self.is_op:
            return None
        old, new = risen(self.first, self.second), risen(self.second, self.first)
        held = sum(self.second.kernels[kernel][0] for kernel in new) * self.second.seconds.value
        if not (self.first.work and new and 2 * held > abs(self.extra - self.from_calls)):
            return None
        given_up = (old or list(self.first.kernels))[0]
        return (given_up, new[0]) if given_up.name != new[0].name else None

    @property
    def kernels(self) -> tuple[Kernel | None, Kernel | None]:
        """The ones that stand for each side."""
        return self.swap or (next(iter(self.first.kernels), None), next(iter(self.second.kernels), None))

    def turned(self) -> "Match":
        return Match(self.second, self.first, self.by_op)


def _distance(first: Shapes, second: Shapes) -> float:
    if list(map(len, first)) != list(map(len, second)):
        return math.inf
    sizes = zip((size for shape in first for size in shape), (size for shape in second for size in shape), strict=True)
    return sum(abs(math.log(max(1, ours) / max(1, theirs))) for ours, theirs in sizes)


def _has_ops(timeline: Timeline) -> bool:
    named = sum(work.total_seconds for rank in timeline.trace.ranks for work in rank.work if work.op)
    return 2 * named > timeline.trace.kernel_seconds


def find_matches(first: Timeline, second: Timeline) -> list[Match]:
    """All of both sides' work. What only one side does is a match with an empty part."""
    use_ops, matches = _has_ops(first) and _has_ops(second), []
    rest = [
        [(place, work) for place, rank in enumerate(side.trace.ranks) for work in rank.work] for side in (first, second)
    ]

    def op_of(work: Work) -> str:
        """Collectives are launched under other ops from one release to the next."""
        return op_key(work.op) if use_ops and not decode(work.kernel).is_communication else ""

    def take(key_of: Callable[[int, Work], Hashable], by_op: bool, even_alone: bool = False) -> None:
        groups: dict[Hashable, tuple[list[Placed], list[Placed]]] = {}
        for side, placed in enumerate(rest):
            for each in placed:
                groups.setdefault(key_of(side, each[1]), ([], []))[side].append(each)
            placed.clear()
        for key, (ours, theirs) in groups.items():
            if key and (even_alone or (ours and theirs)):
                matches.append(Match(Part(first, ours), Part(second, theirs), by_op))
            else:
                rest[0] += ours
                rest[1] += theirs

    take(lambda _, work: op_of(work) and work.shapes and (op_of(work), work.shapes), True)
    near = _nearest([{(op_of(work), work.shapes) for _, work in placed if op_of(work)} for placed in rest])
    take(lambda side, work: near.get((side, op_of(work), work.shapes)), True)
    take(lambda _, work: op_of(work), True)
    # On a CPU, one op stands in for another on the same inputs, as a convolution's fallback does for oneDNN's.
    take(lambda _, work: work.is_op and work.shapes and (op_key(work.within), work.shapes[:2]), True)
    # Another op, or none, may launch the same kind of kernel, as bmm in place of mm.
    take(lambda _, work: not work.is_op and decode(work.kernel).family, False)
    take(lambda _, work: op_of(work) and (op_of(work), work.shapes), True, even_alone=True)
    take(lambda _, work: decode(work.kernel).family or "?", False, even_alone=True)
    return matches


def _nearest(sides: list[set[tuple[str, Shapes]]]) -> dict[tuple[int, str, Shapes], int]:
    """Numbers the pairs of one op's shapes that are nearly alike, the closest first."""
    by_op: dict[str, tuple[list[Shapes], list[Shapes]]] = {}
    for side, sites in enumerate(sides):
        for op, shapes in sorted(site for site in sites if site[1]):
            by_op.setdefault(op, ([], []))[side].append(shapes)
    paired: dict[tuple[int, str, Shapes], int] = {}
    for op, (ours, theirs) in by_op.items():
        pairs = ((_distance(one, other), one, other) for one in ours[:_MOST_SHAPES] for other in theirs[:_MOST_SHAPES])
        for distance, one, other in sorted(pairs):
            if distance <= math.log(_NEAR) and (0, op, one) not in paired and (1, op, other) not in paired:
                paired[0, op, one] = paired[1, op, other] = len(paired) + 1
    return paired
