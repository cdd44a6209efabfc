"""Shows the diff of a function, with its hot lines marked."""

import textwrap

from fleet_cli.render.text import dim, joined, styled
from fleet_coordinator.analysis.hotspots.sources import CodeChange, DiffLine

_LONGEST_LINE = 100
_COLOURS = {"+": "red", "-": "green"}


def change_title(change: CodeChange) -> str:
    name = f"{change.file}:{change.function}" if change.function else f"{change.file}, at its top level"
    return f"{name}, which is new" if change.state == "new" else name


def dedented(lines: list[DiffLine]) -> list[DiffLine]:
    texts = textwrap.dedent("\n".join(line.text.expandtabs(4) for line in lines)).split("\n")
    return [line._replace(text=text) for line, text in zip(lines, texts, strict=False)]


def change_lines(change: CodeChange, most_lines: int) -> list[str]:
    """`-` marks a line of the fast side, and `+` one of the slow side."""
    lines: list[str] = [change_title(change)]
    for line in dedented(change.excerpt(most_lines)):
        text = line.text if len(line.text) <= _LONGEST_LINE else f"{line.text[:_LONGEST_LINE]}…"
        code = styled(f"{line.sign} {text}", fg=_COLOURS.get(line.sign), dim=line.sign == "…")
        lines.append(joined(dim(f"{line.number or '':>5} "), code, styled("   ◂ hot" if line.heat else "", bold=True)))
    return lines
