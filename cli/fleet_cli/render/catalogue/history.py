"""What `fleet history` prints: for each cell, a plot with time running down it."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime

from fleet_cli.render import units
from fleet_cli.render.diagnosis.gaps import change_text
from fleet_cli.render.documents.encoding import Document, timestamp
from fleet_cli.render.documents.run import cell_identity
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_coordinator.analysis.history import Line, Point
from fleet_coordinator.wording.names import full_name, listed
from fleet_coordinator.wording.units import counted
from fleet_proto.series import TIME

_WIDTH = 36
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MOST_CHANGES = 3


def history_document(name: str, lines: list[Line]) -> Document:
    def point(found: Point) -> Document:
        return {
            "run": found.run,
            "started": timestamp(found.started),
            "value": found.value,
            "trials": len(found.trials),
            "verdict": found.judgement.verdict if found.judgement else None,
            "changes": [asdict(change) for change in found.changes],
        }

    cells = [
        {
            **cell_identity(line.cell),
            "metric": str(line.series),
            "unit": "s" if line.series == TIME else line.unit or None,
            "points": [*map(point, line.points)],
        }
        for line in lines
    ]
    return {"name": name, "cells": cells}


def _bar(part: float) -> str:
    whole, rest = divmod(max(1, round(8 * _WIDTH * part)), 8)
    return ("█" * whole + _EIGHTHS[rest].strip()).ljust(_WIDTH)


def _changes(point: Point) -> str:
    """A library that is not a runtime mostly comes with its package, and is only counted."""
    named = [each for each in point.changes if each.kind != "library" or each.is_runtime]
    others = [each.name for each in point.changes if each not in named]
    parts = [
        *map(change_text, named[:_MOST_CHANGES]),
        *[f"{len(named) - _MOST_CHANGES} more"] * (len(named) > _MOST_CHANGES),
    ]
    parts += [f"libraries: {listed(others, 2)}"] * bool(others)
    return f"◂ {'; '.join(parts)}" if parts else ""


def history_lines(name: str, lines: list[Line], runs: int) -> Iterator[str]:
    yield joined(
        heading(name), f" · {counted(runs, 'run')} · bars start at zero; a verdict is unpaired, against the run above"
    )
    for line in lines:
        largest, rows = max((point.value or 0 for point in line.points), default=0), []
        for point in line.points:
            value, judgement = point.value, point.judgement
            rows.append(
                [
                    f"{datetime.fromtimestamp(point.started):%Y-%m-%d %H:%M}",
                    dim(point.run),
                    styled("no trials", fg="red") if value is None else units.figure(value, line.series, line.unit),
                    "" if value is None else styled(_bar(value / largest if largest > 0 else 0), fg="blue"),
                    units.verdict(judgement) if judgement and judgement.verdict in ("slower", "faster") else "",
                    _changes(point),
                ]
            )
        metric = f"  {line.series.label}" if line.series.is_metric else ""
        yield from ("", joined(heading(full_name(line.cell)), dim(metric)))
        yield from table(rows, right=(2,), indent=2, header=False)
