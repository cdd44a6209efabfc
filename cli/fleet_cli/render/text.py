"""Lines and tables for a terminal. They are never wrapped or cut, so they read the same in a pipe or a bug report."""

import os
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import click

_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_CONTROLS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Styled(str):
    """Text that `clean` has already escaped, so any colour codes in it are fleet's own."""


def clean(text: str) -> str:
    """Removes colour codes and escapes control characters, so that a user's text cannot drive the terminal."""
    if isinstance(text, Styled):
        return text
    return _CONTROLS.sub(lambda found: ascii(found.group())[1:-1], _COLOUR_CODES.sub("", text))


def styled(text: str, **style: Any) -> Styled:
    return Styled(clean(text) if os.environ.get("NO_COLOR") or not text else click.style(clean(text), **style))


def joined(*parts: str) -> Styled:
    return Styled("".join(map(clean, parts)))


def heading(text: str) -> Styled:
    return styled(text, bold=True)


def dim(text: str) -> Styled:
    return styled(text, dim=True)


def _width(text: str) -> int:
    plain = _COLOUR_CODES.sub("", text)
    if plain.isascii():
        return len(plain)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in plain)


def table(
    rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: int = 0, header: bool = True
) -> list[str]:
    """Aligns rows in columns, those in `right` to the right. A column that is empty below the header is left out."""
    cells = [[dim(cell) if header and not number else clean(cell) for cell in row] for number, row in enumerate(rows)]
    body = cells[1:] if header and len(cells) > 1 else cells
    full = max(map(len, cells), default=0)
    columns = [index for index in range(full) if any(index < len(row) and row[index] for row in body)]
    # The last cell of a short row may spill into the columns after it, so that cell does not widen its own column.
    measured = [row if len(row) == full else row[:-1] for row in cells]
    widths = {index: max((_width(row[index]) for row in measured if index < len(row)), default=0) for index in columns}

    def line(row: list[str]) -> str:
        parts = []
        for index in (index for index in columns if index < len(row)):
            padding = " " * (widths[index] - _width(row[index]))
            parts.append(padding + row[index] if index in right else row[index] + padding)
        return Styled((" " * indent + "   ".join(parts)).rstrip())

    return [line(row) for row in cells]


def paragraphs(blocks: Iterable[Sequence[str]]) -> list[str]:
    """Joins blocks of lines, with a blank line between any two that are not empty."""
    return [line for block in blocks if block for line in ("", *block)][1:]


def print_lines(lines: Iterable[str]) -> None:
    print_text("\n".join(map(clean, lines)))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(clean(f"note: {note}"), err=True)


def print_text(text: str) -> None:
    try:
        click.echo(text)
    except BrokenPipeError:
        # The reader of the pipe, such as `head`, has exited. That must not stop the run or change its exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
