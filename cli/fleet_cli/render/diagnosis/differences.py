"""Shows what differs between a gap's sides."""

from collections import Counter
from collections.abc import Iterator

from fleet_cli.render.text import dim, table
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted

_MOST_DIFFERENCES = 6
_LONGEST_VALUE = 48
# The kinds of difference that users set themselves, and so would look for by name.
_CHOSEN = ("package", "setting", "variable")


def _value(value: str | None) -> str:
    if value is None:
        return "–"
    return (value or '""') if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…"


def change_text(difference: Difference) -> str:
    absent = "unset" if difference.kind in ("setting", "variable", "threads") else "absent"
    before, after = (
        absent if value is None else _value(value) for value in (difference.baseline, difference.candidate)
    )
    is_clear = difference.kind in (*_CHOSEN, "library", "configuration", "binding", "gpu")
    name = difference.name if is_clear else f"{difference.kind} {difference.name}"
    if difference.kind == "commit":
        name = "commit"
    return f"{name} {before} → {after}"


def difference_lines(differences: list[Difference]) -> Iterator[str]:
    """Yields the differences that touch a hotspot, or else those that the user chose, and then a count of the rest."""
    hot = [each for each in differences if each.touches_hotspot and each.kind not in ("build", "library")]
    # If a package differs, so do its libraries, so name only the runtimes among those.
    libraries = [each for each in differences if each.touches_hotspot and each.kind == "library"]
    hot += [each for each in libraries if not hot or each.is_runtime]
    first = hot or sorted(
        (each for each in differences if each.kind in (*_CHOSEN, "cpu", "gpu", "threads")),
        key=lambda each: None in (each.baseline, each.candidate),
    )
    first = first[:_MOST_DIFFERENCES]
    yield from dict.fromkeys(map(change_text, first))
    rest = [each for each in differences if each not in first and each.kind != "build"]
    named = [each.name for each in rest if each.kind in _CHOSEN]
    kinds = Counter("library" if each.kind == "library" else "other fact" for each in rest if each.kind not in _CHOSEN)
    parts = [listed(named, 4)] if named else []
    parts += [counted(n, kind).replace("librarys", "libraries") for kind, n in sorted(kinds.items())]
    if parts:
        yield dim(f"{'and ' if first else ''}{', '.join(parts)}")
    elif not first:
        yield "nothing that fleet recorded"


def difference_table(differences: list[Difference], names: list[str]) -> list[str]:
    rows = [
        [dim(d.kind), d.name, _value(d.baseline), _value(d.candidate), "◂ hot" if d.touches_hotspot else ""]
        for d in differences
    ]
    return ["", *table([["differs", "", *names, ""], *rows], indent=2)] if rows else []
