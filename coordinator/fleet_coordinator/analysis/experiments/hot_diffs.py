"""Picks the hunks of a commit's diff that the profiles point to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from fleet_coordinator.analysis.diagnosis.blame import Blame
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.experiments.descents import Culprit, newer_of
from fleet_coordinator.analysis.hotspots.sources import CodeChange, DiffLine

_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@ ?(.*)")
# A definition in Python, Cython or Rust at any depth, or in C and C++ at the start of a line.
_DEFINITION = re.compile(
    r"\s*(?:[\w()]+ )*?(?:def|cp?def|fn) [^(=]*?(\w+)\s*[(<]|[A-Za-z_][^(;=]*?(\w+)\s*\([^;]*(?<!\.)$"
)
# A function counts as hot with this share of the gap.
_LEAST_SHARE = 0.05
# A function on the way to a hot one gets this fraction of its share, and so does any hunk in a hot native file.
_ON_THE_WAY = 0.1


@dataclass
class Hunk:
    file: str
    # The functions that its changed lines lie in.
    functions: list[str] = field(default_factory=list)
    # "+" is a line of the commit, and "-" one of its parent.
    lines: list[DiffLine] = field(default_factory=list)

    @property
    def changed(self) -> list[DiffLine]:
        return [line for line in self.lines if line.sign != " "]


def _defined_in(line: str) -> str:
    found = _DEFINITION.match(line)
    return (found[1] or found[2]) if found else ""


def hunks_of(diff: str) -> Iterator[Hunk]:
    for part in re.split(r"^diff --git .*\n", diff, flags=re.M):
        names = re.findall(r'^(?:--- "?a|\+\+\+ "?b)/(.*?)"?\t?$', part.partition("\n@@ ")[0], re.M)
        for text in re.split(r"^(?=@@ -)", part, flags=re.M)[1:] if names else ():
            first, *rest = text.split("\n")
            if not (header := _HEADER.match(first)):
                continue
            hunk, old, new, function = Hunk(names[-1]), int(header[1]), int(header[2]), _defined_in(header[3])
            for line in (line for line in rest if line[:1] in (" ", "+", "-")):
                sign, function = line[0], _defined_in(line[1:]) or function
                hunk.lines.append(DiffLine(sign, old if sign == "-" else new, line[1:].rstrip()))
                old, new = old + (sign != "+"), new + (sign != "-")
                if sign != " " and function and function not in hunk.functions:
                    hunk.functions.append(function)
            yield hunk


def _hot_blames(gap: Gap) -> list[Blame]:
    return [blame for blame in gap.blames if blame.share >= _LEAST_SHARE]


def _hot_names(gap: Gap) -> dict[str, float]:
    """Returns the share of each hot function of either side, by its name as a profiler gives it."""
    shares: dict[str, float] = {}
    named = [(name, each.share) for each in gap.hotspots for name in (each.name, each.replaces, each.caller)]
    named = [(name, share) for name, share in named if share >= _LEAST_SHARE]
    named += [(str(function), blame.share * _ON_THE_WAY) for blame in _hot_blames(gap) for function in blame.path]
    for name, share in named:
        if name:
            shares[name] = max(shares.get(name, 0), share)
    return shares


def _is_function(hot: str, file: str, name: str) -> bool:
    """`hot` is FILE:FUNCTION, or LIBRARY:SYMBOL. Cython joins a function's name to its module's by digits."""
    place, _, symbol = hot.partition(":")
    if place.endswith(".py") or file.endswith(".py"):
        return _is_file(file, place) and symbol.rpartition(".")[2] == name
    before = r"(?<![A-Za-z])" if symbol.startswith("__pyx") else r"(?<!\w)"
    return bool(re.search(rf"{before}{re.escape(name)}(?!\w)", symbol.partition(" (")[0]))


def _is_file(in_repository: str, installed: str) -> bool:
    return f"/{in_repository}".endswith(f"/{installed}")


def _hot_lines(gap: Gap) -> dict[tuple[str, int], float]:
    """Returns the slow side's hot lines, by file and number."""
    lines = {(each.file, line.number): line.heat for each in gap.code_changes for line in each.lines if line.heat}
    for blame in _hot_blames(gap):
        for file, _, number in (function.source.rpartition(":") for function in blame.path):
            if number.isdigit():
                lines[file, int(number)] = blame.share
    return lines


def profiled_gap(culprit: Culprit) -> Gap | None:
    """Returns None unless profiles say where the commit's gap lies."""
    result = culprit.leg.result
    pairs = zip(result.comparisons, result.diagnoses, strict=True)
    gap = next((found.gap for each, found in pairs if found.gap and each.series == culprit.leg.series), None)
    return gap if gap and gap.is_located else None


def hot_hunks(culprit: Culprit) -> list[CodeChange]:
    """Returns the hunks in hot functions, the hottest first, or else those that set a name which hot code uses."""
    gap = profiled_gap(culprit)
    if gap is None:
        return []
    names, lines = _hot_names(gap), _hot_lines(gap)
    slow_sign = "+" if gap.slow.evidence.cell.variant == newer_of(culprit.leg) else "-"
    hunks, rated = list(hunks_of(culprit.leg.record.diff)), []
    for hunk in hunks:
        own = {number: heat for (file, number), heat in lines.items() if _is_file(hunk.file, file)}
        hunk.lines = [
            each._replace(heat=own.get(each.number, 0)) if each.sign == slow_sign else each for each in hunk.lines
        ]
        # A hot function may be changed itself, or be called by a changed line.
        called = re.findall(r"(\w+)\s*\(", "\n".join(line.text for line in hunk.changed))
        involved = {*hunk.functions, *called}
        shares = [share for hot, share in names.items() for name in involved if _is_function(hot, hunk.file, name)]
        # The compiler has put most small functions into their callers, so samples do not name them.
        if own and not hunk.file.endswith(".py"):
            shares.append(_ON_THE_WAY * max(own.values()))
        rated.append((max(shares, default=0) + max((line.heat for line in hunk.lines), default=0), hunk))
    hot = [hunk for share, hunk in sorted(rated, key=lambda each: (-each[0], -len(each[1].changed))) if share]
    hot = hot or [hunk for hunk in hunks if _feeds_hot_code(hunk, gap)]
    return [CodeChange(hunk.file, ", ".join(hunk.functions), "changed", tuple(hunk.lines)) for hunk in hot]


def _feeds_hot_code(hunk: Hunk, gap: Gap) -> bool:
    assigned = {name for line in hunk.changed for name in re.findall(r"^\s*(\w+)\s*(?::[^=]+)?=[^=]", line.text)}
    sources = (source for source in (gap.slow.evidence.sources or {}).values() if _is_file(hunk.file, source.file))
    hot = {function.name.rpartition(".")[2] for blame in gap.blames for function in blame.path}
    functions = (each for source in sources for each in source.functions if each.name.rpartition(".")[2] in hot)
    return not assigned.isdisjoint(re.findall(r"\w+", "\n".join(line for each in functions for line in each.lines)))


def files_in(diff: str) -> list[str]:
    """Includes the files that have no hunks, such as binary ones."""
    return re.findall(r'^diff --git .* "?b/(.*?)"?$', diff, re.M)
