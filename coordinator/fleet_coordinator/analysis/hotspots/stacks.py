"""A side's Python stacks in seconds, with functions named alike on both sides."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.hotspot import totals

_WAITING_MODULES = re.compile(r"(threading|queue|selectors|subprocess|(concurrent/futures|multiprocessing)/\w+)\.py")
# A process that sleeps for over this fraction of its life while its workers run is only their launcher.
_LAUNCHER_SLEEP = 0.25
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


@dataclass(frozen=True)
class Function:
    file: str
    name: str
    package: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def bare_name(self) -> str:
        """The name without its class, which Python records only from 3.11 on."""
        return self.name.rpartition(".")[2]


# The outermost function comes first.
Stack = tuple[Function, ...]


@dataclass
class Stacks:
    seconds: dict[Stack, float]
    samples: int
    # How often each function is called in one call of the workload. Empty if calls were not counted.
    calls: dict[Function, float]


def _is_waiting(stack: Stack) -> bool:
    return bool(stack and stack[-1].package == "python" and _WAITING_MODULES.fullmatch(stack[-1].file))


def stacks_of(side: Side, renamed: dict[Function, Function]) -> Stacks:
    """Converts the calling thread's stacks to seconds. Its time spent waiting goes to the stacks that it waits for."""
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
    # A launcher's polling loop cannot be recognised by name, so its most frequent stack is taken to be that loop.
    polls = any(not process.is_worker and process.waited > _LAUNCHER_SLEEP for process in profile.processes)
    polling = [stack for stack, _ in own.most_common(1) if polls and workers.total() > total / 2]
    in_python = side.seconds * (1 - profile.outside_python)
    working = (stack for stack in own if not (others and (_is_waiting(stack) or stack in polling)))
    seconds = {stack: in_python * own[stack] / total for stack in working}
    waiting = in_python - sum(seconds.values())
    if total and waiting > 1e-6 * side.seconds:
        for stack, samples in others.items():
            seconds[stack] = seconds.get(stack, 0) + waiting * samples / others.total()
    calls = totals(zip(functions, (each.calls for each in profile.functions), strict=True)) if profile.counted else {}
    return Stacks(seconds, total, calls)


def functions_of(side: Side) -> list[Function]:
    return [Function(f.file, f.name.rpartition("<locals>.")[2], f.package) for f in side.profile.functions]


def moved_functions(fast: Iterable[Function], slow: Iterable[Function]) -> dict[Function, Function]:
    """Maps each function of the fast side that clearly moved to another class or file to the slow side's."""
    sides, moved = (set(fast), set(slow)), {}
    matchers: list[Callable[[Function], tuple[str, str]]] = [
        lambda function: (function.file, function.bare_name),
        lambda function: (function.package, function.name),
    ]
    for matcher in matchers:
        unmatched: dict[tuple[str, str], tuple[list[Function], list[Function]]] = {}
        for place, functions in enumerate(sides):
            for function in functions - sides[1 - place]:
                unmatched.setdefault(matcher(function), ([], []))[place].append(function)
        for before, after in unmatched.values():
            if len(before) == len(after) == 1 and not before[0].name.startswith(("<", "__")):
                moved[before[0]] = after[0]
        sides = sides[0] - moved.keys(), sides[1] - set(moved.values())
    return moved


def folded(stack: Stack, changed: Collection[str]) -> Stack:
    """Drops the frames whose time belongs to their caller.

    Those are comprehensions, recursive calls, and the standard library when a package in `changed` calls it.
    """
    kept: list[Function] = []
    caller = ""
    for function in stack:
        is_inline = function.bare_name in _COMPREHENSIONS and bool(kept) and kept[-1].file == function.file
        if not (is_inline or (function.package == "python" and caller in changed) or function in kept):
            kept.append(function)
        caller = caller if function.package == "python" else function.package
    return tuple(kept)
