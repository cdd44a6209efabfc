"""Python functions. Each has its own time and that of its callees, less those that are hotspots themselves."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import LEAST_SHARE, MOST_A_LEVEL, Cost, Hotspot, Noise, stands_out
from fleet_coordinator.analysis.hotspots.stacks import Function, Stack, folded, functions_of, moved_functions, stacks_of

# A callee stands alone if it has this much of what is still unaccounted for.
_OWN_ROW = 0.25

Times = dict[Stack, float]


@dataclass
class _Part:
    function: Function
    fast: Times
    slow: Times

    @property
    def extra(self) -> float:
        return sum(self.slow.values()) - sum(self.fast.values())


class Python:
    def __init__(self, fast: Side, slow: Side, usable: bool, changed: Collection[str]) -> None:
        self._changed = changed
        self.fast = stacks_of(fast, moved_functions(functions_of(fast), functions_of(slow)))
        self.slow = stacks_of(slow, {})
        self.taken = usable and bool(self.fast.samples and self.slow.samples)
        self._gap = gap_seconds(fast, slow)
        self._noise = Noise(fast.seconds, self.fast.samples), Noise(slow.seconds, self.slow.samples)

    def seconds(self, wanted: Callable[[Function], object]) -> tuple[float, float]:
        """Under any such function, on the fast side and on the slow one."""
        before, after = (
            sum(seconds for stack, seconds in side.seconds.items() if any(map(wanted, stack)))
            for side in (self.fast, self.slow)
        )
        return before, after

    def share(self, wanted: Callable[[Function], object]) -> float:
        before, after = self.seconds(wanted)
        return (
            (after - before) / self._gap if self.taken and stands_out(after - before, before, after, self._noise) else 0
        )

    def hotspots(self) -> list[Hotspot]:
        """Only functions that both sides run can be compared, so the gap is first divided among those."""
        if not self.taken:
            return []
        fast, slow = (_fold(side.seconds, self._changed) for side in (self.fast, self.slow))
        # Beneath everything, for two sides whose outermost functions differ.
        root = Function("", "")
        fast, slow = ({(root, *stack): seconds for stack, seconds in side.items()} for side in (fast, slow))
        shared = {function for stack in fast for function in stack} & {function for stack in slow for function in stack}
        found: dict[Function, tuple[float, float, float]] = {}
        for part in _divide(fast, slow, shared, LEAST_SHARE * self._gap, self._noise):
            for function, figures in self._within(part, shared):
                sums = zip(found.get(function, (0, 0, 0)), figures, strict=True)
                found[function] = tuple(a + b for a, b in sums)  # type: ignore[assignment]
        return [self._hotspot(function, *figures) for function, figures in found.items() if function != root]

    def _hotspot(self, function: Function, extra: float, before: float, after: float) -> Hotspot:
        # Only the calling thread's calls are counted.
        calls = self.slow.calls.get(function) or None
        fast = Cost(before, self.fast.calls.get(function, 0) if calls and self.fast.calls else None)
        slow, through = Cost(after, calls), self._through(function, after)
        return Hotspot("python", str(function), extra / self._gap, fast, slow, function.package, through=through)

    def _through(self, function: Function, seconds: float) -> str:
        """The function of the standard library in which it spends most of its time, if that has no row of its own."""
        callees: dict[Function, float] = {}
        for stack, spent in self.slow.seconds.items() if function.package in self._changed else ():
            if function in stack[:-1] and (callee := stack[stack.index(function) + 1]).package == "python":
                callees[callee] = callees.get(callee, 0) + spent
        return next((str(callee) for callee, spent in callees.items() if spent > seconds / 2), "")

    def _within(self, part: _Part, shared: set[Function]) -> Iterator[tuple[Function, tuple[float, float, float]]]:
        """A part's extra time goes to the new functions under it, as far as they can account for it.

        With each function's extra seconds, and its seconds on the fast side and on the slow one.
        """
        below = {stack: stack[stack.index(part.function) :] for stack in part.slow}
        new = {function for stack in below.values() for function in stack} - shared
        pieces = list(_divide({}, part.slow, new, LEAST_SHARE * self._gap, self._noise))
        in_new = sum(piece.extra for piece in pieces)
        explained = min(in_new, part.extra)
        for piece in pieces:
            yield piece.function, (piece.extra * explained / in_new, 0, piece.extra)
        yield part.function, (part.extra - explained, sum(part.fast.values()), sum(part.slow.values()) - in_new)


def _fold(times: Times, changed: Collection[str]) -> Times:
    merged: Times = {}
    for stack, seconds in times.items():
        short = folded(stack, changed)
        merged[short] = merged.get(short, 0) + seconds
    return merged


def _inclusive(times: Times, among: Collection[Function]) -> dict[Function, float]:
    """Each function's seconds with its callees."""
    seconds: dict[Function, float] = {}
    for stack, spent in times.items():
        for function in (function for function in stack if function in among):
            seconds[function] = seconds.get(function, 0) + spent
    return seconds


def _innermost(times: Times, seconds: dict[Function, float]) -> Function:
    """Of those with so many seconds, the one that spends the least part of them in the others."""
    own = dict.fromkeys(seconds, 0.0)
    for stack, spent in times.items():
        if last := next((function for function in reversed(stack) if function in own), None):
            own[last] += spent
    return max(own, key=lambda function: (round(own[function] / seconds[function], 6), own[function], str(function)))


def _divide(
    fast: Times, slow: Times, among: Collection[Function], least: float, noise: tuple[Noise, Noise]
) -> Iterator[_Part]:
    """Again and again takes the innermost function that holds a good part of the extra time left, with its stacks."""
    for _ in range(MOST_A_LEVEL):
        before, after = _inclusive(fast, among), _inclusive(slow, among)
        extra = {function: seconds - before.get(function, 0) for function, seconds in after.items()}
        enough = max(least, _OWN_ROW * max(extra.values(), default=0))
        large = [f for f in extra if extra[f] >= enough and stands_out(extra[f], before.get(f, 0), after[f], noise)]
        if not large:
            return
        function = _innermost(slow, {function: after[function] for function in large})
        yield _Part(function, *({s: t for s, t in side.items() if function in s} for side in (fast, slow)))
        fast, slow = ({s: t for s, t in side.items() if function not in s} for side in (fast, slow))
