"""Builds the block that shows how source code differs between two sides."""

import re
from collections.abc import Iterator

from fleet_cli.render.diagnosis.code import change_title, dedented
from fleet_cli.reports.page import Diff
from fleet_coordinator.analysis.hotspots.sources import CodeChange, DiffLine

_MOST_LINES = 40
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")


def change_diff(change: CodeChange, names: tuple[str, str]) -> Diff:
    return Diff(change_title(change), dedented(change.excerpt(_MOST_LINES)), names)


def unified_diff(title: str, text: str, names: tuple[str, str]) -> Diff:
    """Builds the block of a plain unified diff. The title stands for the diff's own `---` and `+++` lines."""
    lines = list(_hunk_lines(text))
    return Diff(title, lines[1:] if lines and not lines[0].text else lines, names)


def _hunk_lines(text: str) -> Iterator[DiffLine]:
    old = old_end = new = new_end = 0
    for line in text.removesuffix("\n").split("\n"):
        sign = line[:1] or " "
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[3])
            old_end, new_end = old + int(hunk[2] or 1), new + int(hunk[4] or 1)
            yield DiffLine("…", 0, hunk[5])
        elif (old < old_end or new < new_end) and sign in "+- ":
            yield DiffLine(sign, old if sign == "-" else new, line[1:])
            old, new = old + (sign != "+"), new + (sign != "-")
