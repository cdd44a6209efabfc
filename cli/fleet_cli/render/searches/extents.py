"""Shows what changed along with a cause: the main things in a sentence, and more of them in a table."""

from collections.abc import Sequence

from fleet_cli.render.text import dim
from fleet_coordinator.analysis.experiments.extents import Moved
from fleet_coordinator.wording.names import listed

_NOUNS = {"library": "libraries", "package": "packages", "env": "variables", "file": "files"}
_MOST_NAMED = 3
_MOST_ROWS_OF_A_KIND = 8
_LONGEST_VALUE = 60


def _named(moved: Moved) -> str:
    if moved.kind in ("env", "file") or moved.fast is None or moved.slow is None:
        return moved.name
    if moved.fast.partition(" (")[0] == moved.slow.partition(" (")[0]:
        return f"{moved.name} (another build)"
    return f"{moved.name} ({moved.slow} and not {moved.fast})"


def moved_text(moved: Sequence[Moved]) -> str:
    """Describes the moved things from the slow side's point of view, as in "blas (MKL and not OpenBLAS)"."""
    parts = [f"the interpreter ({each.slow} and not {each.fast})" for each in moved if each.kind == "python"]
    parts += [f"the build of {each.name}" for each in moved if each.kind == "build"]
    for kind, plural in _NOUNS.items():
        if names := [_named(each) for each in moved if each.kind == kind]:
            noun = plural if names[1:] else "variable" if kind == "env" else kind
            parts.append(f"the {noun} {listed(names, _MOST_NAMED)}")
    return "; ".join(parts)


def moved_rows(moved: Sequence[Moved], fast: str, slow: str) -> list[list[str]]:
    def value(each: Moved, text: str | None) -> str:
        if each.kind == "env":
            return ""
        if text and len(text) > _LONGEST_VALUE:
            return f"{text[: _LONGEST_VALUE // 2]}…{text[-_LONGEST_VALUE // 2 :]}"
        return text or "–"

    rows = [["kind", "name", fast, slow]]
    for kind in ("python", "build", *_NOUNS):
        alike = [each for each in moved if each.kind == kind]
        label = dim({"python": "interpreter", "env": "variable"}.get(kind, kind))
        rows += [
            [label, each.name, value(each, each.fast), value(each, each.slow)] for each in alike[:_MOST_ROWS_OF_A_KIND]
        ]
        if rest := alike[_MOST_ROWS_OF_A_KIND:]:
            rows.append([label, dim(f"and {len(rest)} more"), "", ""])
    return rows
