"""Compares a function's source between the sides, and marks the lines at which the slow side spends its time."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.frames import Function
from fleet_proto.schema.evidence_pb2 import FunctionSource, SourceFile

# A line is hot if it holds this fraction of its function's time.
_HOT_FRACTION = 0.15
_CONTEXT_LINES = 2
# What a formatter may change, and a comment at the end of a line that has no string.
_LAYOUT = re.compile(r"""\s+|,(?=\s*$)|(?<=\s)#[^'"]*$""")

# "unknown" means that the source of at least one side is missing.
State = Literal["same", "changed", "new", "unknown"]


class DiffLine(NamedTuple):
    # "-" for a line of the fast side alone, "+" for one of the slow side alone, " " for both, and "…" for a cut.
    sign: str
    number: int
    text: str
    # The fraction of the function's time, if the line is hot.
    heat: float = 0


@dataclass(frozen=True)
class CodeChange:
    file: str
    # Empty for the file's top level.
    function: str
    state: State
    lines: tuple[DiffLine, ...] = ()

    @property
    def differs(self) -> bool:
        return self.state in ("changed", "new")

    @property
    def hottest(self) -> DiffLine | None:
        return max((line for line in self.lines if line.heat), key=lambda line: line.heat, default=None)

    @property
    def has_new_hot_line(self) -> bool:
        return any(line.heat and line.sign == "+" for line in self.lines)

    def excerpt(self, most_lines: int) -> list[DiffLine]:
        """Returns the hot and the changed lines with their neighbours. The nearest to a hot line are kept."""
        hot = [at for at, line in enumerate(self.lines) if line.heat]
        changed = [at for at, line in enumerate(self.lines) if line.sign != " "]

        def distance(at: int, places: list[int]) -> int:
            return min((abs(at - place) for place in places), default=len(self.lines))

        def rank(at: int) -> int:
            is_changed = self.lines[at].sign != " " and self.state != "new"
            return distance(at, hot or changed[:1]) * (1 if is_changed else 4)

        near = [
            at for at in range(len(self.lines)) if self.lines[at].sign != " " or distance(at, hot) <= _CONTEXT_LINES
        ]
        near = sorted({*near, *(at + step for at in changed for step in (-1, 1) if 0 <= at + step < len(self.lines))})
        # A change far from the hot lines is probably another one, unless there is none nearer.
        nearest = min((distance(at, hot) for at in changed), default=0)
        near = [at for at in near if not hot or distance(at, hot) <= nearest + most_lines]
        kept = sorted(sorted(near, key=rank)[:most_lines])
        shown = []
        for before, at in zip([None, *kept], kept, strict=False):
            shown += [*([DiffLine("…", 0, "")] if before is not None and at > before + 1 else []), self.lines[at]]
        return shown


def _plain(line: str) -> str:
    return _LAYOUT.sub("", line).replace("'", '"')


def _nested(source: FunctionSource) -> list[str]:
    """Returns the plain lines, each statement preceded by its depth of indentation."""
    lines, indents, brackets = [], [-1], 0
    for line in source.lines:
        if not brackets:
            indent = len(line) - len(line.lstrip())
            indents = [*(each for each in indents if each < indent), indent]
        lines.append(("" if brackets else "\t" * len(indents)) + _plain(line))
        brackets = max(0, brackets + sum(map(lines[-1].count, "([{")) - sum(map(lines[-1].count, ")]}")))
    return lines


def _are_alike(old: list[str], new: list[str]) -> bool:
    """A statement that was only wrapped differently is the same code."""
    return "".join(old).replace(",", "") == "".join(new).replace(",", "")


def _diff(before: FunctionSource, after: FunctionSource, heat: Mapping[int, float]) -> Iterator[DiffLine]:
    old, new = [*map(_plain, before.lines)], [*map(_plain, after.lines)]
    # Indentation counts only if nothing else changed, or a new `try` would make every line under it look new.
    if _are_alike(old, new):
        old, new = _nested(before), _nested(after)
    matcher = difflib.SequenceMatcher(None, new if _are_alike(old, new) else old, new, autojunk=False)
    for tag, old_start, old_end, start, end in matcher.get_opcodes():
        if _are_alike(old[old_start:old_end], new[start:end]):
            tag = "equal"
        if tag != "equal":
            yield from (DiffLine("-", before.numbers[at], before.lines[at]) for at in range(old_start, old_end))
        for number, text in zip(after.numbers[start:end], after.lines[start:end], strict=True):
            yield DiffLine(" " if tag == "equal" else "+", number, text, heat.get(number, 0))


def _holding(source: SourceFile, function: Function, line: int) -> FunctionSource | None:
    """Finds the function at a line, which for a nested function or a lambda is the one around it."""
    at_line = (each for each in source.functions if each.numbers and line in each.numbers)
    name = "" if function.name == "<module>" else function.name
    named = (each for each in source.functions if name in (each.name, each.name.rpartition(".")[2]))
    return next(at_line, None) or next(named, None)


class Sources:
    """Both sides' sources. `moved` maps the fast side's functions to the slow side's, where they are named apart."""

    def __init__(
        self, fast: Side, slow: Side, lines: Mapping[Function, Mapping[int, float]], moved: Mapping[Function, Function]
    ) -> None:
        self._fast, self._slow = fast.evidence.sources or {}, slow.evidence.sources or {}
        # A host is asked only for the functions that are hot there, so another host's may be missing without being new.
        self._is_same_host = fast.evidence.cell.host == slow.evidence.cell.host
        self._lines = lines
        self._earlier = {after: before for before, after in moved.items()}
        self.change = cache(self._change)

    def _change(self, function: Function, line: int = 0) -> CodeChange:
        """Compares one of the slow side's functions. `line` is the hot one, by default those that were sampled."""
        samples = {line: 1.0} if line else self._lines.get(function, {})
        total = sum(samples.values())
        heat = {number: count / total for number, count in samples.items() if count > _HOT_FRACTION * total}
        source = self._slow.get(function.file)
        after = source and _holding(source, function, max(samples, key=samples.__getitem__, default=0))
        if not after:
            return CodeChange(function.file, function.name, "unknown")
        earlier = self._earlier.get(function, function)
        old_source = self._fast.get(earlier.file)
        if old_source is None or old_source.problem not in ("", "absent"):
            return CodeChange(function.file, after.name, "unknown", tuple(_diff(after, after, heat)))
        before = next((each for each in old_source.functions if each.name == after.name), None)
        before = before or (_holding(old_source, earlier, 0) if earlier is not function else None)
        if not (before or self._is_same_host or old_source.problem):
            return CodeChange(function.file, after.name, "unknown", tuple(_diff(after, after, heat)))
        lines = tuple(_diff(before or FunctionSource(), after, heat))
        state: State = "new" if not before else "changed" if any(each.sign != " " for each in lines) else "same"
        return CodeChange(function.file, after.name, state, lines)

    def full_name(self, function: Function) -> str:
        """Names a function with its class, or with the function around it, which a sampled name may lack."""
        outer = function.name if function.library or function.name == "<module>" else self.change(function).function
        if outer in (function.name, ""):
            return function.with_source
        return f"{function.file}:{outer}" + ("" if outer.endswith(f".{function.name}") else f".{function.name}")

    def text_at(self, function: Function, line: int = 0) -> str:
        """Returns "FILE:LINE: CODE" for that line or the function's hottest, or "" if no line is known to stand out."""
        hottest = self.change(function, line).hottest
        is_clear = hottest and hottest.heat > 2 * _HOT_FRACTION
        return f"{function.file}:{hottest.number}: {hottest.text.strip()[:160]}" if is_clear and hottest else ""

    def problems(self, function: Function) -> list[str]:
        found = (side[function.file].problem for side in (self._fast, self._slow) if function.file in side)
        return [problem for problem in found if problem not in ("", "absent")]
