"""Formats a page as GitHub's Markdown, short enough for an issue. Plots and the long tables are left to the HTML."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from fleet_cli.render.text import clean
from fleet_cli.reports.page import Block, Code, Diff, Page, Paragraph, Section, Table, Text

# GitHub's limit for an issue or a comment is 65,536 characters.
_MOST_CHARACTERS = 60_000
_LONGEST_ENTRY = 300
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?=\s|$)")
# GitHub turns these words into a link, a mention or an emoji even when escaped, so they go into code spans.
_AUTOLINKED = re.compile(r"(\S*(?:(?<!\w)@\w|\w@\w+\.|://|www\.|#\d|GH-\d|:[\w+-]+:(?!:))\S*)")


class _Limits(NamedTuple):
    """How much is shown. The defaults cut nothing that would fit."""

    # For the rows of a table and the points of a list.
    rows: int = 200
    # The longest file, in characters, and the most lines of a diff.
    code: int = _MOST_CHARACTERS
    diff: int = 200
    # The most folded sections side by side, and whether each has only its statements, without tables and evidence.
    folded: int = 200
    is_terse: bool = False


# The first limits under which the text fits are used. The files go late, since nobody can reproduce a gap without them.
_LIMITS = (
    _Limits(),
    _Limits(rows=40),
    _Limits(rows=40, is_terse=True),
    _Limits(rows=20, diff=40, folded=40, is_terse=True),
    _Limits(rows=20, code=4000, diff=40, folded=40, is_terse=True),
    _Limits(rows=5, code=1000, diff=20, folded=10, is_terse=True),
)
_CUT = "The rest is too long for an issue. The HTML report has it."


def _code_span(text: str, in_table: bool) -> str:
    text = text.replace("|", r"\|") if in_table else text
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text or text != text.strip() else f"`{text}`" if text else ""


def _escaped(text: str, in_table: bool = False) -> str:
    # Splitting gives plain text at the even places, and the autolinked words at the odd ones.
    parts = _AUTOLINKED.split(clean(text[:2000]).strip())
    parts[::2] = [_MARKUP.sub(r"\\\g<0>", plain) for plain in parts[::2]]
    parts[1::2] = [_code_span(word, in_table) for word in parts[1::2]]
    return "".join(parts)


def _entry(entry: Text) -> str:
    short = entry.text if len(entry.text) <= _LONGEST_ENTRY else f"{entry.text[:_LONGEST_ENTRY]}…"
    # A code span cannot hold `\|` in a table: its backslash would cancel the one that escapes the bar.
    text = _code_span(clean(short), True) if entry.is_code and "\\|" not in short else _escaped(short, True)
    text = f"**{text}**" if text and entry.tone in ("slower", "faster") else text
    return f"{text} {_escaped(entry.note[:_LONGEST_ENTRY], True)}".strip()


def _table(table: Table, most_rows: int) -> Iterator[str]:
    rows = table.rows[:most_rows]
    alignment = ["---:" if table.is_numeric(column) else "---" for column in range(len(table.header))]
    lines = [[_escaped(name, True) for name in table.header], alignment]
    yield "\n".join(f"| {' | '.join(line)} |" for line in (*lines, *(map(_entry, row) for row in rows)))
    if left_out := table.left_out + len(table.rows) - len(rows):
        yield f"and {left_out:,} more"


def _fenced(lines: Sequence[str], language: str) -> str:
    text = "\n".join(map(clean, lines))
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text}\n{fence}"


def _diff(diff: Diff, most_lines: int) -> Iterator[str]:
    """Puts each line's sign first, where GitHub looks for it, and then its number."""
    width = max((len(str(line.number or "")) for line in diff.lines), default=0)
    lines = []
    for line in diff.lines[:most_lines]:
        text = line.text if len(line.text) <= _LONGEST_ENTRY else f"{line.text[:_LONGEST_ENTRY]}…"
        start = f"  {'…':>{width}}" if line.sign == "…" else f"{line.sign} {line.number or '':>{width}}"
        lines.append(f"{start}  {text}{'   ◂ hot' if line.heat else ''}".rstrip())
    yield f"{_code_span(clean(diff.title[:_LONGEST_ENTRY]), False)} {_escaped(diff.legend)}"
    yield _fenced(lines, "diff")
    if len(diff.lines) > most_lines:
        yield f"and {len(diff.lines) - most_lines} more lines"


def _paragraph(paragraph: Paragraph, most_points: int) -> Iterator[str]:
    yield (f"**{_escaped(paragraph.label)}:** " if paragraph.label else "") + _escaped(paragraph.text)
    rest = len(paragraph.points) - most_points
    points = [*paragraph.points[:most_points], *([f"and {rest} more"] if rest > 0 else [])]
    yield "\n".join(f"- {_escaped(point)}" for point in points)


def _section(section: Section, level: int, limits: _Limits) -> Iterator[str]:
    if section.is_collapsed:
        # One part, so that a cut cannot leave it open.
        inner = filter(None, _blocks(section.blocks, level + 1, limits))
        yield "\n\n".join([f"<details><summary>{html.escape(section.title)}</summary>", *inner, "</details>"])
        return
    yield f"{'#' * min(level, 6)} {_escaped(section.title)}"
    if section.is_folded and limits.is_terse:
        paragraphs = (block for block in section.blocks if isinstance(block, Paragraph))
        first = next((each for each in paragraphs if each.label), None)
        yield from _paragraph(Paragraph(first.text, first.label), 0) if first else ["Only the HTML report has this."]
    else:
        yield from _blocks(section.blocks, level + 1, limits)


def _blocks(blocks: Sequence[Block], level: int, limits: _Limits) -> Iterator[str]:
    folded = 0
    for block in blocks:
        if isinstance(block, Table) and block.rows:
            yield from _table(block, limits.rows)
        elif isinstance(block, Code) and len(block.text) > limits.code:
            yield f"These {len(block.text):,} characters are too many for an issue. The HTML report has them."
        elif isinstance(block, Code):
            yield _fenced(re.split(r"\r\n?|\n", block.text), block.language)
        elif isinstance(block, Diff):
            yield from _diff(block, limits.diff)
        elif isinstance(block, Paragraph):
            yield from _paragraph(block, limits.rows)
        elif isinstance(block, Section) and not block.is_detail:
            folded += block.is_folded
            if not block.is_folded or folded <= limits.folded:
                yield from _section(block, level, limits)
    if folded > limits.folded:
        yield f"The HTML report has {folded - limits.folded} more."


def as_markdown(page: Page) -> str:
    for limits in _LIMITS:
        parts = [f"## {_escaped(page.answer)}", _escaped(f"{page.name} · {page.subtitle}")]
        parts += filter(None, _blocks([*page.lead, *page.sections], 3, limits))
        if sum(len(part) + 2 for part in parts) <= _MOST_CHARACTERS:
            break
    else:
        ends = accumulate(len(part) + 2 for part in parts)
        parts = [*(part for part, end in zip(parts, ends, strict=True) if end <= _MOST_CHARACTERS), _CUT]
    return "\n\n".join(parts) + "\n"
