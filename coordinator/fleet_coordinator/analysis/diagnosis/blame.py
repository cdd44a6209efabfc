"""Charges each part of a gap to the nearest code on its stack that differs between the sides.

Time in shared code, such as libc or the user's own lambda, belongs to a caller or a callee that changed. The search
starts at the *anchor*: the innermost Python function that both sides call about as often. Above the anchor the two
sides do the same, so what happens differently begins there.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.frames import Function, Stack, folded, python_part
from fleet_coordinator.analysis.hotspots.hotspot import LEAST_SHARE, totals
from fleet_coordinator.analysis.hotspots.python import Place, PythonProfiles
from fleet_coordinator.analysis.hotspots.sources import Sources
from fleet_coordinator.analysis.hotspots.stacks import waits_for_others

INTERPRETER = Function("", "the interpreter", "python")
# The sides call a function about as often if the slow side's calls are at most this many times the fast side's.
_ALIKE_CALLS = 1.3
# A library's time is put down to its innermost function that holds this fraction of it.
_MOST_OF_LIBRARY = 0.7


@dataclass(frozen=True)
class Blame:
    # None if nothing on the stack differs, which leaves the data, the settings and the machine.
    function: Function | None
    share: float
    # The costliest stack of this part, down to the innermost frame that holds the extra time.
    path: Stack
    # The place in `path` of the anchor, or -1.
    anchor: int
    # The innermost frames that hold the extra time, with their shares, the largest first.
    places: list[tuple[Function, float]]

    @property
    def package(self) -> str:
        return self.function.package if self.function else ""


class Blamer:
    def __init__(self, sides: tuple[Side, Side], python: PythonProfiles, sources: Sources, changed: Collection[str]):
        self._sides, self._python, self._sources, self._changed = sides, python, sources, changed
        fast, slow = sides
        self._same_files = {library.sha256 for library in fast.process.libraries}
        self._is_same_host = fast.evidence.cell.host == slow.evidence.cell.host

    def blames(self) -> list[Blame]:
        """Returns what each function is charged with, the largest share first."""
        stacks = totals((folded(stack, lambda *_: False), spent) for stack, spent in self._python.slow.joined.items())
        places = sorted(self._python.joined_places, key=lambda place: -place.extra)
        inner, waiter = {place.function for place in places}, self._waiter()
        charged: dict[Function | None, list[tuple[Stack, float]]] = {}
        for place in (place for place in places if place.extra > 0):
            for path, extra in _paths_to(place, stacks, inner).items():
                # The plumbing of another thread belongs to the code that waits for that thread.
                culprit = self._culprit(path) or (waiter if path[0].file == "threading.py" else None)
                charged.setdefault(culprit, []).append((path, extra / gap_seconds(*self._sides)))
        found = []
        for culprit, parts in charged.items():
            ends = sorted(totals((path[-1], share) for path, share in parts).items(), key=lambda end: -end[1])
            path = max((part for part in parts if part[0][-1] == ends[0][0]), key=lambda part: part[1])[0]
            function = _innermost_common(culprit, parts) if culprit and culprit.library else culprit
            found.append(Blame(function, sum(share for _, share in parts), path, self._anchor(path), ends))
        return sorted((blame for blame in found if blame.share >= LEAST_SHARE), key=lambda blame: -blame.share)

    def _anchor(self, path: Stack) -> int:
        """Without counts of calls, the anchor is the innermost Python function that the fast side has too."""
        fast, slow = self._python.fast.calls, self._python.slow.calls
        for at, function in reversed(list(enumerate(path))):
            if function.library:
                continue
            if fast and slow.get(function):
                if slow[function] <= _ALIKE_CALLS * fast.get(function, 0):
                    return at
            elif self._sources.change(function).state != "new" and not self._is_added(function.package):
                return at
        return -1

    def _is_added(self, package: str) -> bool:
        return package in self._changed and not self._sides[0].version(package)

    def differs(self, function: Function) -> bool:
        """Whether the code is known to differ. Native code differs if its library does."""
        if not function.library:
            may_differ = function.package in ("", *self._changed)
            return may_differ and self._sources.change(function).differs
        library = self._sides[1].library(function.library)
        if library.identity.role == "interpreter" or library.sha256 in self._same_files or not library.sha256:
            return False
        return self._is_same_host or library.package in self._changed

    def _in_changed_package(self, function: Function) -> bool:
        return function.package != "python" and function.package in self._changed

    def _culprit(self, path: Stack) -> Function | None:
        """Returns native code as its whole library, since nothing tells which of its functions changed."""
        at = self._anchor(path)
        outwards, below = path[: at + 1][::-1], path[at + 1 :]
        anchor = outwards[0] if outwards else None
        if anchor and self._has_new_hot_line(anchor):
            return anchor
        called = next((function for function in below if not function.library), None)
        if called is None:
            # The same calls take longer: in native code that differs, or in another interpreter.
            native = [function for function in below[::-1] if self.differs(function)]
            if native:
                return replace(native[0], name="", source="")
            if "python" in self._changed and not (anchor and self.differs(anchor)):
                return INTERPRETER
            order = [*outwards]
        elif anchor and self._in_changed_package(anchor) and called.package != anchor.package:
            order = [*(function for function in outwards if function.package == anchor.package), *below, *outwards]
        elif self.differs(called) and self._sources.change(called).state == "new":
            return called
        else:
            order = [*outwards[:1], called, *outwards[1:], *below]
        nearest = next((each for each in order if self.differs(each) or self._in_changed_package(each)), None)
        if nearest is None:
            return INTERPRETER if "python" in self._changed else None
        # Most functions change somewhere between two releases, so a farther one counts only if its hot line is new.
        likelier = sorted(filter(self._has_new_hot_line, order), key=lambda each: each.package != nearest.package)
        is_same = not nearest.library and self._sources.change(nearest).state == "same"
        likelier = [each for each in likelier if each.package == nearest.package or (is_same and each in outwards)]
        return nearest if self.differs(nearest) else next(iter(likelier), nearest)

    def _has_new_hot_line(self, function: Function) -> bool:
        return not function.library and self.differs(function) and self._sources.change(function).has_new_hot_line

    def _waiter(self) -> Function | None:
        """Returns the changed code in which the calling thread waits for others, if it mostly does."""
        waits = {stack: spent for stack, spent in self._python.slow.calling.items() if waits_for_others(stack)}
        if not waits or sum(waits.values()) < self._sides[1].seconds / 2:
            return None
        return next(filter(self._in_changed_package, python_part(max(waits, key=waits.__getitem__))[::-1]), None)


def _paths_to(place: Place, stacks: dict[Stack, float], inner: set[Function]) -> dict[Stack, float]:
    """Shares a place's extra time out among the slow side's ways of reaching it."""
    through = {stack: stack.index(place.function) + 1 for stack in stacks if place.function in stack}
    own = {stack: end for stack, end in through.items() if inner.isdisjoint(stack[end:])} or through
    total = sum(stacks[stack] for stack in own)
    return totals((stack[:end], place.extra * stacks[stack] / total) for stack, end in own.items())


def _innermost_common(library: Function, parts: list[tuple[Stack, float]]) -> Function:
    """Returns the library's innermost named function that most of the parts pass through, or else the library."""
    depths = {f: depth for path, _ in parts for depth, f in enumerate(path) if f.file == library.file and f.name}
    shares = totals((function, share) for path, share in parts for function in path if function in depths)
    least = min(_MOST_OF_LIBRARY * sum(share for _, share in parts), max(shares.values(), default=0))
    is_worth_naming = least > sum(share for _, share in parts) / 3
    common = [function for function, share in shares.items() if share >= least and is_worth_naming]
    return max(common, key=depths.__getitem__, default=library)
