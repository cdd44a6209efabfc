"""Formats a page as GitHub's Markdown, short enough for an issue. Plots and the long tables are left to the HTML."""

import re
from collections.abc import Iterator, Sequence

from fleet_cli.render.text import clean
from fleet_cli.reports.page import Block, Code, Page, Paragraph, Section, Table, Text

# GitHub's limit for an issue or a comment is 65,536 characters.
_MOST_CHARACTERS = 60_000
_LONGEST_ENTRY = 300
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?=\s|$)")
# GitHub turns these words into a link, a mention or an emoji even when escaped, so they go into code spans.
_AUTOLINKED = re.compile(r"(\S*(?:(?<!\w)@\w|\w@\w+\.|://|www\.|#\d|GH-\d|:[\w+-]+:(?!:))\S*)")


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
        yield f"and {left_out} more"


def _blocks(blocks: Sequence[Block], level: int, most_rows: int) -> Iterator[str]:
    for block in blocks[: 3 * most_rows]:
        if isinstance(block, Table) and block.rows:
            yield from _table(block, most_rows)
        elif isinstance(block, Code):
            text = "\n".join(map(clean, block.text.splitlines()))
            fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
            yield f"{fence}{block.language}\n{text}\n{fence}"
        elif isinstance(block, Paragraph):
            yield (f"**{_escaped(block.label)}:** " if block.label else "") + _escaped(block.text)
            yield "\n".join(f"- {_escaped(point)}" for point in block.points)
        elif isinstance(block, Section) and not block.is_detail:
            yield f"{'#' * level} {_escaped(block.title)}"
            yield from _blocks(block.blocks, level + 1, most_rows)


def as_markdown(page: Page) -> str:
    for most_rows in (200, 40, 10, 3):
        parts = [f"## {_escaped(page.answer)}", _escaped(f"{page.name} · {page.subtitle}")]
        parts += _blocks([*page.lead, *page.sections], 3, max(most_rows, 5))
        text = "\n\n".join(filter(None, parts)) + "\n"
        if len(text) <= _MOST_CHARACTERS:
            break
    return text
