"""Rates each changed statement of a package by the two sides' profiles. That only decides what is tried first."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.frames import Function

# Code with this suspicion is on the stacks that hold the gap. Code that merely ran stays below it.
HOT = 0.1
# The weight of time that is spent further down, under other changed code.
_CALLER = 0.3
# The weight that a constant, or what sets an attribute, takes from the code that uses it.
_USED, _SET = 0.9, 0.3
# Code that ran gets the first figure, and up to the second more if one side calls it far more often.
_RAN, _CALLS_DIFFER = 0.01, 0.05
_LONGEST_CHAIN = 3


@dataclass(frozen=True, eq=False)
class Outline:
    """A statement in either version, changed or not."""

    file: str
    name: str
    is_function: bool
    # It differs between the versions, and can be undone without its callers.
    is_candidate: bool
    binds: set[str]
    # The functions that it defines at any depth, the attributes that it assigns, and all names that it reads.
    functions: set[str]
    stores: set[str]
    mentions: set[str]
    imports: bool


def files_that_ran(diagnosis: Diagnosis) -> set[str]:
    sides = (diagnosis.gap.python.fast, diagnosis.gap.python.slow) if diagnosis.gap else ()
    functions = (function for side in sides for stack in (*side.seconds, side.calls) for function in stack)
    return {*(function.file for function in functions), *(function.file for function, _ in _hotspots(diagnosis))}


def _hotspots(diagnosis: Diagnosis) -> Iterable[tuple[Function, float]]:
    """Yields the hotspots that are named FILE:FUNCTION."""
    for hotspot in diagnosis.hotspots:
        file, _, name = hotspot.name.partition(":")
        if file.endswith(".py"):
            yield Function(file, name), hotspot.share


def _dear_imports(outlines: Sequence[Outline], gap: Gap) -> Iterable[tuple[Outline, float]]:
    """Yields the statements that ask for a module which only the slow side imports, by the names on that line."""
    for cost in (cost for cost in gap.imports.costs if cost.kind == "new" and cost.hotspot.share >= HOT):
        site, line = cost.node.site, cost.node.record.site.line
        words = set(re.findall(r"\w+", gap.sources.text_at(site, line).partition(": ")[2]))
        own = (each for each in outlines if each.file == site.file and each.imports and each.binds & words)
        yield from ((outline, cost.hotspot.share) for outline in own)


class _Index:
    def __init__(self, outlines: Sequence[Outline]) -> None:
        self._named = {(each.file, each.name): each for each in outlines}
        self._bare: dict[tuple[str, str], list[Outline]] = defaultdict(list)
        for each in outlines:
            # A literal takes no time at import.
            works_at_import = not each.is_function and bool(each.mentions or each.imports)
            for name in {*each.functions, "<module>"} if works_at_import else each.functions:
                self._bare[each.file, name].append(each)

    def find(self, function: Function) -> Sequence[Outline]:
        """Before Python 3.11 a profile has no class names, so a function may be any of several."""
        exact = self._named.get((function.file, function.name)) if "." in function.name else None
        return [exact] if exact else self._bare.get((function.file, function.bare_name), ())


def suspicions(outlines: Sequence[Outline], diagnosis: Diagnosis) -> dict[tuple[str, str], float]:
    """Returns the suspicion of each statement that ran or was used, by its file and name."""
    if diagnosis.gap is None:
        return {}
    index, fast, slow = _Index(outlines), diagnosis.gap.python.fast, diagnosis.gap.python.slow
    gap = max(sum(slow.seconds.values()) - sum(fast.seconds.values()), HOT * sum(slow.seconds.values()))
    # The shares of the gap: under a function, in it as the innermost one, and as the innermost that changed.
    under, own, nearest = (defaultdict[Outline, float](float) for _ in range(3))
    for side, sign in ((fast, -1), (slow, 1)):
        for stack, seconds in side.seconds.items() if gap else ():
            frames = [(function, found) for function in stack if (found := index.find(function))]
            for outline in {outline for _, found in frames for outline in found}:
                under[outline] += sign * seconds / gap
            # A frame of a module's top level does not tell which of its statements ran.
            called = [found for function, found in frames if function.name != "<module>"]
            changed = [found for found in called if any(each.is_candidate for each in found)]
            for shares, innermost in ((own, called[-1:]), (nearest, changed[-1:])):
                for outline in (outline for found in innermost for outline in found):
                    shares[outline] += sign * seconds / gap
    for function, share in _hotspots(diagnosis):
        for outline in index.find(function):
            weight = _CALLER if function.name == "<module>" else 1
            nearest[outline], own[outline] = (max(each[outline], weight * share) for each in (nearest, own))
    for outline, share in _dear_imports(outlines, diagnosis.gap):
        nearest[outline], own[outline] = (max(each[outline], share) for each in (nearest, own))

    ran = dict.fromkeys([*under, *own], _RAN)
    for function in {*fast.calls, *slow.calls}:
        counts = [side.calls.get(function, 0) for side in (fast, slow)]
        apart = min(1, abs(math.log10((counts[0] + 0.1) / (counts[1] + 0.1))))
        for outline in index.find(function) if any(counts) else ():
            ran[outline] = max(ran.get(outline, 0), _RAN + _CALLS_DIFFER * apart)
    used = _used(outlines, {each: max(ran[each] / 2, own[each], HOT * min(1, under[each]) / 2) for each in ran})
    rated = {each: ran[each] + max(0, nearest[each]) + _CALLER * max(0, under[each]) for each in ran}
    return {(each.file, each.name): max(rated.get(each, 0), used.get(each, 0)) for each in {*rated, *used}}


def _used(outlines: Sequence[Outline], weights: dict[Outline, float]) -> dict[Outline, float]:
    """Passes the functions' weights on to the constants, imports and attributes that they use, and so on from those."""
    used: dict[Outline, float] = {}
    for _ in range(_LONGEST_CHAIN):
        # By file and name. The file "" stands for all others, in which the same name may well be another thing.
        words = defaultdict[tuple[str, str], float](float)
        for outline, weight in weights.items():
            for word in outline.mentions:
                for key, part in (((outline.file, word), weight), (("", word), min(_RAN, weight) / 2)):
                    words[key] = max(words[key], part)
        weights = {}
        for outline in outlines:
            given = [(word, _SET) for word in outline.stores]
            given += [] if outline.is_function else [(word, _USED) for word in outline.binds]
            found = (part * words.get((file, word), 0) for word, part in given for file in (outline.file, ""))
            if (weight := max(found, default=0)) > used.get(outline, 0):
                used[outline] = weights[outline] = weight
    return used
