"""A side's Python stacks in seconds, with functions named alike on both sides."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from fleet_coordinator.analysis.facts.side import Side

_WAITS = re.compile(r"(threading|queue|selectors|subprocess|(concurrent/futures|multiprocessing)/\w+)\.py")
# The part of its life that a process must sleep beside its workers.
_LAUNCHER = 0.25
_INLINE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


@dataclass(frozen=True)
class Function:
    file: str
    name: str
    package: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def bare_name(self) -> str:
        """Without its class, which Pythons before 3.11 do not give."""
        return self.name.rpartition(".")[2]


# The outermost first.
Stack = tuple[Function, ...]


@dataclass
class Stacks:
    seconds: dict[Stack, float]
    samples: int
    # Empty if they were not counted.
    calls: dict[Function, float]


def _is_waiting(stack: Stack) -> bool:
    return bool(stack and stack[-1].package == "python" and _WAITS.fullmatch(stack[-1].file))


def stacks_of(side: Side, renamed: dict[Function, Function]) -> Stacks:
    """They are the calling thread's. While it waits for workers or other Python threads, theirs stand in for it."""
    profile = side.profile
    functions = [renamed.get(function, function) for function in functions_of(side)]
    own: Counter[Stack] = Counter()
    workers: Counter[Stack] = Counter()
    threads: Counter[Stack] = Counter()
    for found in profile.stacks:
        stack = tuple(functions[place] for place in found.functions)
        is_worker = bool(profile.processes) and profile.processes[found.process].is_worker
        if not ((found.other_thread or is_worker) and _is_waiting(stack)):
            (threads if found.other_thread else workers if is_worker else own)[stack] += found.samples
    total, others = own.total(), workers or threads
    # A launcher polls in a loop of its own, which no name gives away. It is where such a process mostly is.
    polls = any(not process.is_worker and process.waited > _LAUNCHER for process in profile.processes)
    polling = [stack for stack, _ in own.most_common(1) if polls and workers.total() > total / 2]
    in_python = side.seconds * (1 - profile.outside_python)
    working = (stack for stack in own if not (others and (_is_waiting(stack) or stack in polling)))
    seconds = {stack: in_python * own[stack] / total for stack in working}
    waiting = in_python - sum(seconds.values())
    if total and waiting > 1e-6 * side.seconds:
        for stack, samples in others.items():
            seconds[stack] = seconds.get(stack, 0) + waiting * samples / others.total()
    calls: dict[Function, float] = {}
    for function, counted in zip(functions, profile.functions, strict=True) if profile.counted else ():
        calls[function] = calls.get(function, 0) + counted.calls
    return Stacks(seconds, total, calls)


def functions_of(side: Side) -> list[Function]:
    return [Function(f.file, f.name.rpartition("<locals>.")[2], f.package) for f in side.profile.functions]


def moved_functions(fast: Iterable[Function], slow: Iterable[Function]) -> dict[Function, Function]:
    """From the fast side's name to the slow side's, where only one function can be meant."""
    sides, moved = (set(fast), set(slow)), {}
    likenesses: list[Callable[[Function], tuple[str, str]]] = [
        lambda function: (function.file, function.bare_name),
        lambda function: (function.package, function.name),
    ]
    for likeness in likenesses:
        unmatched: dict[tuple[str, str], tuple[list[Function], list[Function]]] = {}
        for place, functions in enumerate(sides):
            for function in functions - sides[1 - place]:
                unmatched.setdefault(likeness(function), ([], []))[place].append(function)
        for before, after in unmatched.values():
            if len(before) == len(after) == 1 and not before[0].name.startswith(("<", "__")):
                moved[before[0]] = after[0]
        sides = sides[0] - moved.keys(), sides[1] - set(moved.values())
    return moved


def folded(stack: Stack, changed: Collection[str]) -> Stack:
    """A package that differs answers for the standard library that it calls, and a function for its comprehensions."""
    kept: list[Function] = []
    caller = ""
    for function in stack:
        is_inline = function.bare_name in _INLINE and bool(kept) and kept[-1].file == function.file
        if not (is_inline or (function.package == "python" and caller in changed) or function in kept):
            kept.append(function)
        caller = caller if function.package == "python" else function.package
    return tuple(kept)
