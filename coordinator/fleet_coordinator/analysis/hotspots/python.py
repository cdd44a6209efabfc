"""Hotspots in Python functions. A function's time includes its callees, except those that are hotspots themselves."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots import hotspot
from fleet_coordinator.analysis.hotspots.allocations import allocated
from fleet_coordinator.analysis.hotspots.frames import Function, Stack, folded, functions_of, moved_functions
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, Noise, stands_out, totals
from fleet_coordinator.analysis.hotspots.stacks import stacks_of

# A callee becomes a hotspot of its own if it holds this fraction of the extra time that is not yet assigned.
_OWN_HOTSPOT_FRACTION = 0.25
# Code that only the slow side runs belongs together, so a callee there needs more.
_FRACTION_IF_NEW = 0.7

Times = dict[Stack, float]


@dataclass
class _Subtree:
    """A function, with each side's stacks that pass through it."""

    function: Function
    fast: Times
    slow: Times

    @property
    def extra(self) -> float:
        return sum(self.slow.values()) - sum(self.fast.values())


@dataclass(frozen=True)
class Place:
    """A function's part of the gap, and its time on each side."""

    function: Function
    extra: float
    before: float
    after: float


class PythonProfiles:
    """Both sides' stacks. For a gap in memory, all of their "seconds" are bytes."""

    def __init__(self, fast: Side, slow: Side, usable: bool, changed: Collection[str]) -> None:
        """`changed` are the packages that differ, without the interpreter."""
        self._changed, self._is_memory = changed, slow.series.is_memory
        self.moved = moved_functions(functions_of(fast.profile), functions_of(slow.profile))
        if self._is_memory:
            self.fast, self.slow = allocated(fast, slow)
        else:
            self.fast, self.slow = stacks_of(fast, self.moved), stacks_of(slow, {})
        # A fast set-up or start-up may be over before its first sample.
        is_fast_known = self.fast.samples or (fast.profile.processes and fast.seconds < slow.seconds / 2)
        self.taken = usable and bool(is_fast_known and self.slow.samples)
        self._gap = gap_seconds(fast, slow)
        before, after = (side.phase_seconds or side.seconds for side in (fast, slow))
        self._noise = Noise(before, self.fast.samples), Noise(after, self.slow.samples)

    def seconds(self, wanted: Callable[[Function], object]) -> tuple[float, float]:
        """Returns the seconds in the `wanted` functions and their callees, on the fast side and on the slow one."""
        before, after = (
            sum(seconds for stack, seconds in side.seconds.items() if any(map(wanted, stack)))
            for side in (self.fast, self.slow)
        )
        return before, after

    def share(self, wanted: Callable[[Function], object]) -> float:
        before, after = self.seconds(wanted)
        is_real = self.taken and stands_out(after - before, before, after, self._noise)
        return (after - before) / self._gap if is_real else 0

    def _belongs_to_caller(self, function: Function, caller: str | None) -> bool:
        """The standard library is charged to a package that differs. Memory is charged so for any shared package."""
        if self._is_memory:
            return caller is not None and function.package not in ("", *self._changed)
        return function.package == "python" and caller in self._changed

    def hotspots(self) -> list[Hotspot]:
        places = self._places(self.fast.seconds, self.slow.seconds, self._belongs_to_caller)
        return [self._hotspot(place) for place in places]

    @cached_property
    def joined_places(self) -> list[Place]:
        """Divides the gap among the innermost frames, native ones too, whoever they belong to."""
        return self._places(self.fast.joined, self.slow.joined, lambda function, caller: False)

    def _places(self, before: Times, after: Times, folds: Callable[[Function, str | None], bool]) -> list[Place]:
        """Divides the gap among the functions that both sides run, and then among the new functions that those call."""
        if not self.taken:
            return []
        # A common root gives the sides a shared function even when their outermost functions differ.
        root = Function("", "")
        fast, slow = (
            totals(((root, *folded(stack, folds)), seconds) for stack, seconds in side.items())
            for side in (before, after)
        )
        shared = {root, *(f for stack in fast for f in stack)} & {function for stack in slow for function in stack}
        found: dict[Function, tuple[float, float, float]] = {}
        for part in _divide(fast, slow, shared, hotspot.LEAST_SHARE * self._gap, self._noise, _OWN_HOTSPOT_FRACTION):
            for function, (extra, earlier, later) in self._within(part, shared):
                so_far = found.get(function, (0, 0, 0))
                found[function] = so_far[0] + extra, so_far[1] + earlier, so_far[2] + later
        return [Place(function, *figures) for function, figures in found.items() if function != root]

    def _hotspot(self, place: Place) -> Hotspot:
        function = place.function
        # Calls are counted only in the workload's own thread, so a count of zero means unknown.
        calls = self.slow.calls.get(function) or None
        fast = Cost(place.before, self.fast.calls.get(function, 0) if calls and self.fast.calls else None)
        found = Hotspot("python", str(function), place.extra / self._gap, fast, Cost(place.after, calls))
        if self._is_memory:
            found = replace(found, level="allocation", fast=Cost(bytes=place.before), slow=Cost(bytes=place.after))
        line, process = self.slow.hottest_line(function), self.slow.processes.get(function, "")
        return replace(found, package=function.package, through=self._through(place), line=line, process=process)

    def _through(self, place: Place) -> str:
        """Names the callee that takes most of the function's time and was folded into it, if any."""
        function, calls = place.function, []
        for stack, spent in self.slow.seconds.items():
            inner = stack[stack.index(function) + 1 :] if function in stack else ()
            calls += [(callee, spent) for callee in inner if not callee.is_importlib][:1]
        callees = totals(call for call in calls if self._belongs_to_caller(call[0], function.package))
        return next((str(callee) for callee, spent in callees.items() if spent > place.after / 2), "")

    def _within(self, part: _Subtree, shared: set[Function]) -> Iterator[tuple[Function, tuple[float, float, float]]]:
        """Assigns a subtree's extra time to the functions in it that only the slow side runs, and the rest to its root.

        Each function is yielded with its extra seconds, its seconds on the fast side and its seconds on the slow side.
        """
        below = {stack: stack[stack.index(part.function) :] for stack in part.slow}
        new = {function for stack in below.values() for function in stack} - shared
        pieces = list(_divide({}, part.slow, new, hotspot.LEAST_SHARE * self._gap, self._noise, _FRACTION_IF_NEW))
        in_new = sum(piece.extra for piece in pieces)
        explained = min(in_new, part.extra)
        for piece in pieces:
            yield piece.function, (piece.extra * explained / in_new, 0, piece.extra)
        yield part.function, (part.extra - explained, sum(part.fast.values()), sum(part.slow.values()) - in_new)


def _inclusive(times: Times, among: Collection[Function]) -> dict[Function, float]:
    """Returns each function's seconds, including its callees."""
    return totals((function, spent) for stack, spent in times.items() for function in stack if function in among)


def _innermost(times: Times, seconds: dict[Function, float]) -> Function:
    """Of the functions in `seconds`, return the one that spends the smallest fraction of its time in the others."""
    own = dict.fromkeys(seconds, 0.0)
    for stack, spent in times.items():
        if last := next((function for function in reversed(stack) if function in own), None):
            own[last] += spent
    return max(own, key=lambda function: (round(own[function] / seconds[function], 6), own[function], str(function)))


def _divide(
    fast: Times, slow: Times, among: Collection[Function], least: float, noise: tuple[Noise, Noise], fraction: float
) -> Iterator[_Subtree]:
    """Yields the innermost function with much of the remaining extra time, removes its stacks, and repeats."""
    for _ in range(hotspot.MOST_PER_LEVEL):
        before, after = _inclusive(fast, among), _inclusive(slow, among)
        extra = {function: seconds - before.get(function, 0) for function, seconds in after.items()}
        enough = max(least, fraction * max(extra.values(), default=0))
        large = [f for f in extra if extra[f] >= enough and stands_out(extra[f], before.get(f, 0), after[f], noise)]
        if not large:
            return
        function = _innermost(slow, {function: after[function] for function in large})
        yield _Subtree(function, *({s: t for s, t in side.items() if function in s} for side in (fast, slow)))
        fast, slow = ({s: t for s, t in side.items() if function not in s} for side in (fast, slow))
