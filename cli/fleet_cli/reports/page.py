"""What a report says, before it has a format. All of its strings are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Tone = Literal["", "slower", "faster", "same", "inconclusive", "dim"]


@dataclass(frozen=True)
class Text:
    """An entry of a table."""

    text: str
    # What it is sorted by. A column of these is one of numbers.
    number: float | None = None
    tone: Tone = ""
    # A second line.
    note: str = ""
    # A part of a whole, drawn behind it.
    bar: float | None = None
    is_code: bool = False


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Text | str]]
    # How many more rows there were.
    left_out: int = 0

    @classmethod
    def of(cls, header: Sequence[str], rows: Sequence[Sequence[Text | str]], most: int = 10_000) -> "Table":
        """Without the columns that are empty."""
        texts = [[entry if isinstance(entry, Text) else Text(entry) for entry in row] for row in rows[:most]]
        kept = [place for place in range(len(header)) if any(row[place].text for row in texts)]
        return cls([header[n] for n in kept], [[row[n] for n in kept] for row in texts], max(0, len(rows) - most))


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
class Strip:
    """One cell's trials."""

    name: str
    median: str
    # Each trial's round, and its median.
    trials: Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Plot:
    title: str
    strips: Sequence[Strip]
    # "s" for times.
    unit: str


@dataclass(frozen=True)
class Flame:
    names: tuple[str, str]
    # The fast side's and the slow side's seconds, by stack, the outermost first.
    fast: dict[tuple[str, ...], float]
    slow: dict[tuple[str, ...], float]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    # Shown only when it is asked for.
    is_folded: bool = False
    # Too long for an issue's text.
    is_detail: bool = False


Block = Table | Paragraph | Code | Plot | Flame | Section


@dataclass(frozen=True)
class Page:
    name: str
    subtitle: str
    answer: str
    tone: Tone
    # What follows from the answer at once: its cause, and what to do.
    lead: Sequence[Block] = ()
    sections: Sequence[Section] = field(default_factory=list)


def code(text: str | None) -> Text:
    return Text("–", tone="dim") if text is None else Text(text, is_code=True)


def filled(*sections: Section) -> list[Section]:
    """Those that have something to show."""

    def has_content(block: Block) -> bool:
        return bool(block.rows if isinstance(block, Table) else block.blocks if isinstance(block, Section) else True)

    kept = (Section(s.title, [b for b in s.blocks if has_content(b)], s.is_folded, s.is_detail) for s in sections)
    return [section for section in kept if section.blocks]
