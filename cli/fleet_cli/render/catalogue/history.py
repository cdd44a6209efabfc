"""What `fleet history` prints: for each cell, a plot with time running down it."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime

from fleet_cli.render import units
from fleet_cli.render.diagnosis.differences import change_text
from fleet_cli.render.documents.encoding import Document, timestamp
from fleet_cli.render.documents.run import cell_identity
from fleet_cli.render.text import dim, heading, joined, styled, table
from fleet_coordinator.analysis.history import CellHistory, Point
from fleet_coordinator.wording.names import full_name, listed
from fleet_coordinator.wording.units import counted
from fleet_proto.series import TIME

_WIDTH = 36
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MOST_CHANGES = 3


def history_document(name: str, histories: list[CellHistory]) -> Document:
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
            **cell_identity(history.cell),
            "metric": str(history.series),
            "unit": "s" if history.series == TIME else history.unit or None,
            "points": [*map(point, history.points)],
        }
        for history in histories
    ]
    return {"name": name, "cells": cells}


def _bar(part: float) -> str:
    whole, rest = divmod(max(1, round(8 * _WIDTH * part)), 8)
    return ("█" * whole + _EIGHTHS[rest].strip()).ljust(_WIDTH)


def _changes(point: Point) -> str:
    """Lists the main changes. A library that is not a runtime mostly changes with its package, so it comes last."""
    named = [each for each in point.changes if each.kind != "library" or each.is_runtime]
    others = [each.name for each in point.changes if each not in named]
    parts = [change_text(change) for change in named[:_MOST_CHANGES]]
    if len(named) > _MOST_CHANGES:
        parts.append(f"{len(named) - _MOST_CHANGES} more")
    if others:
        parts.append(f"libraries: {listed(others, 2)}")
    return f"◂ {'; '.join(parts)}" if parts else ""


def history_lines(name: str, histories: list[CellHistory], runs: int) -> Iterator[str]:
    legend = "bars start at zero; each verdict is unpaired, and compares with the run above"
    yield joined(heading(name), f" · {counted(runs, 'run')} · {legend}")
    for history in histories:
        largest, rows = max((point.value or 0 for point in history.points), default=0), []
        for point in history.points:
            row = [f"{datetime.fromtimestamp(point.started):%Y-%m-%d %H:%M}", dim(point.run)]
            if point.value is None:
                row += [styled("no trials", fg="red"), ""]
            else:
                bar = _bar(point.value / largest if largest > 0 else 0)
                row += [units.figure(point.value, history.series, history.unit), styled(bar, fg="blue")]
            verdict = units.verdict(point.judgement) if point.judgement and point.judgement.shows_gap else ""
            rows.append([*row, verdict, _changes(point)])
        metric = f"  {history.series.label}" if history.series.is_metric else ""
        yield from ("", joined(heading(full_name(history.cell)), dim(metric)))
        yield from table(rows, right=(2,), indent=2, header=False)
