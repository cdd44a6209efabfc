"""Pairs up the kernels that do the same work in two traces: by their op and its shapes, or else by their family."""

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

# A piece of work, with the index of its rank.
RankWork = tuple[int, Work]

# Two sets of shapes are nearly equal if the product of their dimensions' ratios is at most this.
_NEAR = 1.25
_MOST_SHAPES = 200


def shapes_text(shapes: Shapes) -> str:
    return str([list(shape) for shape in shapes]) if shapes else ""


class MatchSide:
    """One side of a match. Its figures are for one step, as a mean over the ranks."""

    def __init__(self, timeline: Timeline, rank_work: list[RankWork]) -> None:
        self._timeline, self._rank_work = timeline, rank_work
        self.work = sorted((work for _, work in rank_work), key=lambda work: -work.total_seconds)
        self.total_seconds = sum(work.total_seconds for work in self.work)
        self.total_launches = sum(work.total_launches for work in self.work)

    def _figure(self, steps_of: Callable[[Work], PerStep]) -> Figure:
        ranks = self._timeline.trace.ranks
        lists: dict[int, list[PerStep]] = {}
        for index, work in self._rank_work:
            lists.setdefault(id(ranks[index]), []).append(steps_of(work))
        return self._timeline.figure(lambda rank: summed(rank, lists.get(id(rank), [])))

    @cached_property
    def seconds(self) -> Figure:
        return self._figure(lambda work: work.seconds)

    @cached_property
    def calls(self) -> float:
        """The number of calls of the op, or of kernel launches if the op is unknown."""
        return self._figure(lambda work: work.calls).value or self.launches

    @cached_property
    def launches(self) -> float:
        return self._figure(lambda work: work.launches).value

    @cached_property
    def kernels(self) -> dict[Kernel, tuple[float, float]]:
        """Each kernel's fraction of this side's seconds and of its launches, the costliest kernel first."""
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
        """The fraction of launches under each short name. Kernels for several dtypes may share a name."""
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
    """The same work in two traces. One side is empty if only the other trace does this work."""

    first: MatchSide
    second: MatchSide
    # Whether the sides were paired by their op, and not by their kernels' family.
    by_op: bool

    @property
    def work(self) -> Work:
        """The costliest work of the second side, or of the first if the second is empty."""
        return (self.second.work or self.first.work)[0]

    @property
    def op(self) -> str:
        return op_name(self.work.op) if self.by_op else ""

    @property
    def replaced_op(self) -> str:
        """The first side's op if it differs from the second side's, or else empty."""
        ours = op_name(self.first.work[0].op) if self.by_op and self.first.work else ""
        return ours if op_key(ours) != op_key(self.op) else ""

    @property
    def family(self) -> str:
        return decode(self.work.kernel).family

    @property
    def within(self) -> str:
        return op_key(self.work.within)

    @property
    def is_communication(self) -> bool:
        return self.family.startswith("NCCL")

    @property
    def is_at_one_size(self) -> bool:
        """Whether all calls on both sides have known shapes that are equal, or nearly so."""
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
        """The kernel that the second side gave up and its replacement, if that change explains the difference."""

        def risen(part: MatchSide, other: MatchSide) -> list[Kernel]:
            ours, theirs = part.launches_by_name, other.launches_by_name
            return [kernel for kernel in part.kernels if ours[kernel.name] > 1.5 * theirs.get(kernel.name, 0)]

        if self.work.is_op:
            return None
        old, new = risen(self.first, self.second), risen(self.second, self.first)
        held = sum(self.second.kernels[kernel][0] for kernel in new) * self.second.seconds.value
        if not (self.first.work and new and 2 * held > abs(self.extra - self.from_calls)):
            return None
        given_up = (old or list(self.first.kernels))[0]
        return (given_up, new[0]) if given_up.name != new[0].name else None

    @property
    def kernels(self) -> tuple[Kernel | None, Kernel | None]:
        """The representative kernel of each side: the swapped kernels, or else the costliest."""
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
    """Matches all work of both sides, trying the strictest keys first."""
    use_ops, matches = _has_ops(first) and _has_ops(second), []
    rest = [
        [(index, work) for index, rank in enumerate(side.trace.ranks) for work in rank.work] for side in (first, second)
    ]

    def op_of(work: Work) -> str:
        """Collectives count as having no op, since the op that launches them changes between releases."""
        return op_key(work.op) if use_ops and not decode(work.kernel).is_communication else ""

    def take(key_of: Callable[[int, Work], Hashable], by_op: bool, even_alone: bool = False) -> None:
        """Moves the work whose key occurs on both sides (or on either, with `even_alone`) from `rest` to `matches`."""
        groups: dict[Hashable, tuple[list[RankWork], list[RankWork]]] = {}
        for side, rank_work in enumerate(rest):
            for each in rank_work:
                groups.setdefault(key_of(side, each[1]), ([], []))[side].append(each)
            rank_work.clear()
        for key, (ours, theirs) in groups.items():
            if key and (even_alone or (ours and theirs)):
                matches.append(Match(MatchSide(first, ours), MatchSide(second, theirs), by_op))
            else:
                rest[0] += ours
                rest[1] += theirs

    take(lambda _, work: op_of(work) and work.shapes and (op_of(work), work.shapes), True)
    near = _nearest([{(op_of(work), work.shapes) for _, work in rank_work if op_of(work)} for rank_work in rest])
    take(lambda side, work: near.get((side, op_of(work), work.shapes)), True)
    take(lambda _, work: op_of(work), True)
    # On a CPU, a different op may process the same inputs, as when a convolution falls back from oneDNN.
    take(lambda _, work: work.is_op and work.shapes and (op_key(work.within), work.shapes[:2]), True)
    # A different op may launch the same kind of kernel, as bmm in place of mm.
    take(lambda _, work: not work.is_op and decode(work.kernel).family, False)
    take(lambda _, work: op_of(work) and (op_of(work), work.shapes), True, even_alone=True)
    take(lambda _, work: decode(work.kernel).family or "?", False, even_alone=True)
    return matches


def _nearest(sides: list[set[tuple[str, Shapes]]]) -> dict[tuple[int, str, Shapes], int]:
    """Pairs an op's nearly equal shapes, closest first. Returns the number of its pair for each (side, op, shapes)."""
    by_op: dict[str, tuple[list[Shapes], list[Shapes]]] = {}
    for side, signatures in enumerate(sides):
        for op, shapes in sorted(signature for signature in signatures if signature[1]):
            by_op.setdefault(op, ([], []))[side].append(shapes)
    paired: dict[tuple[int, str, Shapes], int] = {}
    for op, (ours, theirs) in by_op.items():
        pairs = ((_distance(one, other), one, other) for one in ours[:_MOST_SHAPES] for other in theirs[:_MOST_SHAPES])
        for distance, one, other in sorted(pairs):
            if distance <= math.log(_NEAR) and (0, op, one) not in paired and (1, op, other) not in paired:
                paired[0, op, one] = paired[1, op, other] = len(paired) + 1
    return paired
