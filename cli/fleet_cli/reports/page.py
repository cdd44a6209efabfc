"""The content of a report, which `html` and `markdown` then format. All of its strings are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fleet_coordinator.analysis.hotspots.sources import DiffLine

Tone = Literal["", "slower", "faster", "same", "inconclusive", "dim"]


@dataclass(frozen=True)
class Text:
    """An entry of a table."""

    text: str
    # The value that the entry is sorted by. A column with any such value is aligned as numbers.
    number: float | None = None
    tone: Tone = ""
    # Smaller text that follows the entry.
    note: str = ""
    # A fraction from 0 to 1, which is drawn as a bar behind the entry.
    bar: float | None = None
    is_code: bool = False
    # The anchor of the subpage that the entry leads to.
    link: str = ""


Row = list[Text | str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Text]]
    # The number of rows that were cut off the end.
    left_out: int = 0
    # The HTML gives the table a box of its own for filtering its rows.
    has_filter: bool = False

    @classmethod
    def of(cls, header: Sequence[str], rows: Sequence[Sequence[Text | str]], most: int = 10_000) -> "Table":
        """Makes a table of at most `most` rows, without its empty columns."""
        texts = [[entry if isinstance(entry, Text) else Text(entry) for entry in row] for row in rows[:most]]
        kept = [index for index in range(len(header)) if any(row[index].text for row in texts)]
        return cls([header[n] for n in kept], [[row[n] for n in kept] for row in texts], max(0, len(rows) - most))

    def is_numeric(self, column: int) -> bool:
        return any(row[column].number is not None for row in self.rows)


@dataclass(frozen=True)
class Paragraph:
    text: str
    label: str = ""
    points: Sequence[str] = ()


@dataclass(frozen=True)
class Code:
    text: str
    language: str = ""


@dataclass(frozen=True)
class Diff:
    title: str
    # A line with the sign "…" is a cut, or a heading if it has text. A line's number is 0 where it is not known.
    lines: Sequence[DiffLine]
    # The side that has the `-` lines, and the side that has the `+` lines.
    names: tuple[str, str]

    @property
    def legend(self) -> str:
        hot = f", and ◂ marks where {self.names[1]} spends the most" if any(line.heat for line in self.lines) else ""
        return f"(- is {self.names[0]}, + is {self.names[1]}{hot})"


@dataclass(frozen=True)
class Strip:
    """One cell's row of dots in a plot."""

    name: str
    median: str
    # Each trial's round, and its median.
    trials: Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Plot:
    title: str
    strips: Sequence[Strip]
    # The unit of the figures, which is "s" for times and "B" for memory.
    unit: str
    # In place of its trials, each strip has the count and the figure of each bucket.
    is_histogram: bool = False


@dataclass(frozen=True)
class HostDot:
    host: str
    # Its cost over the median host's.
    ratio: float
    interval: tuple[float, float] | None
    # Empty for a usual host.
    tone: Tone
    detail: str


@dataclass(frozen=True)
class HostPlot:
    title: str
    dots: Sequence[HostDot]
    # A ratio within this margin is never a gap.
    margin: float


@dataclass(frozen=True)
class Flame:
    names: tuple[str, str]
    # Each side's seconds, or bytes, in each stack. A stack lists its outermost frame first.
    fast: dict[tuple[str, ...], float]
    slow: dict[tuple[str, ...], float]
    is_of_memory: bool = False
    most_frames: int = 500


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    # The HTML shows a folded section closed until the reader opens it. A Markdown that is too long shortens it.
    is_folded: bool = False
    # The Markdown leaves out details, which are too long for an issue.
    is_detail: bool = False
    # The Markdown too shows it closed. GitHub finds mentions in such a title, so it must hold none of the user's text.
    is_collapsed: bool = False


Block = Table | Paragraph | Code | Diff | Plot | HostPlot | Flame | Section


@dataclass(frozen=True)
class Subpage:
    """What the HTML shows in place of its page, once the reader follows a link to it."""

    anchor: str
    title: str
    answer: str
    tone: Tone
    lead: Sequence[Block]
    sections: Sequence[Section]


@dataclass(frozen=True)
class Page:
    name: str
    subtitle: str
    answer: str
    tone: Tone
    # The blocks right below the answer, which give its cause and its remedy.
    lead: Sequence[Block] = ()
    sections: Sequence[Section] = ()
    subpages: Sequence[Subpage] = ()


def code(text: str | None) -> Text:
    return Text("–", tone="dim") if text is None else Text(text, is_code=True)


def filled(*sections: Section) -> list[Section]:
    """Drops the empty tables and subsections of each section, and then the sections that are left empty."""

    def has_content(block: Block) -> bool:
        return bool(block.rows if isinstance(block, Table) else block.blocks if isinstance(block, Section) else True)

    kept = (replace(section, blocks=[*filter(has_content, section.blocks)]) for section in sections)
    return [section for section in kept if section.blocks]
