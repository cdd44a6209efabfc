"""A side's Python stacks in seconds, with functions named alike on both sides."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from fleet_coordinator.analysis.side import Side

_WAITS_FOR_THREADS = re.compile(r"(threading|queue|selectors|concurrent/futures/\w+|multiprocessing/pool)\.py")
_INLINE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


@dataclass(frozen=True)
class Function:
    file: str
    name: str
    package: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"


# The outermost first.
Stack = tuple[Function, ...]


@dataclass
class Stacks:
    seconds: dict[Stack, float]
    samples: int
    # Empty if they were not counted.
    calls: dict[Function, float]


def _is_waiting(stack: Stack) -> bool:
    return bool(stack and stack[-1].package == "python" and _WAITS_FOR_THREADS.fullmatch(stack[-1].file))


def stacks_of(side: Side, renamed: dict[Function, Function]) -> Stacks:
    """They are the calling thread's. While it waits for other Python threads, theirs stand in for it."""
    profile = side.profile
    functions = [renamed.get(function, function) for function in functions_of(side)]
    own: Counter[Stack] = Counter()
    others: Counter[Stack] = Counter()
    for found in profile.stacks:
        stack = tuple(functions[place] for place in found.functions)
        if not (found.other_thread and _is_waiting(stack)):
            (others if found.other_thread else own)[stack] += found.samples
    total = own.total()
    seconds = {stack: side.seconds * n / total for stack, n in own.items() if not (others and _is_waiting(stack))}
    waiting = side.seconds - sum(seconds.values())
    if total and waiting > 1e-6 * side.seconds:
        for stack, samples in others.items():
            seconds[stack] = seconds.get(stack, 0) + waiting * samples / others.total()
    calls = zip(functions, (function.calls for function in profile.functions), strict=True)
    return Stacks(seconds, total, dict(calls) if profile.counted else {})


def functions_of(side: Side) -> list[Function]:
    return [Function(function.file, function.name, function.package) for function in side.profile.functions]


def moved_functions(fast: Iterable[Function], slow: Iterable[Function]) -> dict[Function, Function]:
    """From the fast side's name to the slow side's, where a package has one function of that name in another file."""
    sides = set(fast), set(slow)
    unmatched: dict[tuple[str, str], tuple[list[Function], list[Function]]] = {}
    for place, functions in enumerate(sides):
        for function in functions - sides[1 - place]:
            unmatched.setdefault((function.package, function.name), ([], []))[place].append(function)
    return {
        before[0]: after[0]
        for (_, name), (before, after) in unmatched.items()
        if len(before) == len(after) == 1 and not name.startswith(("<", "__"))
    }


def folded(stack: Stack) -> Stack:
    """A package answers for the standard library that it calls, and a function for its comprehensions."""
    kept: list[Function] = []
    in_package = False
    for function in stack:
        is_inline = function.name in _INLINE and bool(kept) and kept[-1].file == function.file
        if not (is_inline or (in_package and function.package == "python") or function in kept):
            kept.append(function)
        in_package = in_package or function.package not in ("", "python")
    return tuple(kept)
