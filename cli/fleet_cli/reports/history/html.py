"""Writes histories as one HTML file. Its script draws the plots from the data in it, a screenful at a time."""

import base64
import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from fleet_cli.render.catalogue import history_steps as words
from fleet_cli.render.text import clean
from fleet_cli.render.wording.verdicts import verdict_words
from fleet_coordinator.analysis.history.cells import CellHistory, Point, by_importance
from fleet_coordinator.analysis.history.steps import has_steady_baseline
from fleet_coordinator.wording.units import counted
from fleet_proto.benchmark_names import OBJECT_SIZE

_MOST_CHANGES = 12


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.4g}") if value is not None and abs(value) < 1e30 else None


class _Data:
    """What the script reads. Runs and texts are listed once, and the cells refer to them by index."""

    def __init__(self, histories: Sequence[CellHistory]) -> None:
        started = {point.run: point.origin.started for history in histories for point in history.points}
        self._places = {run: place for place, run in enumerate(sorted(started, key=started.__getitem__))}
        self._texts: dict[str, int] = {}
        self._notes: dict[tuple[int, int], int] = {}
        self.runs = [[clean(run), f"{datetime.fromtimestamp(started[run]):%Y-%m-%d %H:%M}"] for run in self._places]
        self.cells = [self._cell(history) for history in by_importance(histories)]

    @property
    def as_json(self) -> str:
        document = {"runs": self.runs, "cells": self.cells, "texts": list(self._texts)}
        return json.dumps(document, separators=(",", ":")).replace("<", "\\u003c")

    def _text(self, text: str) -> int:
        return self._texts.setdefault(clean(text), len(self._texts))

    def _note(self, point: Point) -> int:
        key = id(point.origin), id(point.changes)
        if key not in self._notes:
            changes = words.changes_text([each for each in point.changes if each.kind != "commit"])
            self._notes[key] = self._text(" · ".join(filter(None, [point.origin.revision, changes])))
        return self._notes[key]

    def _cell(self, history: CellHistory) -> dict[str, Any]:
        series, points = history.series, history.points
        is_paired = has_steady_baseline(list(history.readings))
        steps = [
            {
                "before": self._places[step.before.run],
                "after": self._places[step.after.run],
                "tone": step.judgement.verdict,
                "verdict": verdict_words(step.judgement, words.is_of_size(history)),
                "changes": self._text(words.changes_text(step.after.changes, _MOST_CHANGES) or words.NO_CHANGE),
                "command": clean(words.step_command(history, step)),
            }
            for step in history.steps
        ]
        is_bytes = series.is_memory or (series == OBJECT_SIZE and words.is_of_size(history))
        return {
            "name": clean(words.history_name(history) + (f" · {series.label}" if series.is_metric else "")),
            "unit": "B" if is_bytes else clean(history.unit) if series.is_metric else "s",
            "baseline": clean(history.baseline),
            "runs": [self._places[point.run] for point in points],
            "values": [_rounded(point.value) for point in points],
            "ratios": [_rounded(point.ratio) for point in points] if is_paired else None,
            "notes": [self._note(point) for point in points],
            "steps": steps,
        }


def history_html(name: str, histories: Sequence[CellHistory]) -> str:
    def read(file: str) -> str:
        return resources.files("fleet_cli.reports").joinpath(file).read_text(encoding="utf-8")

    data, script = _Data(histories), read("history/history.js")
    span = f", {data.runs[0][1][:10]} to {data.runs[-1][1][:10]}" if data.runs else ""
    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    return templates.from_string(read("history/history.html")).render(
        name=clean(name),
        answer=words.steps_summary(histories),
        subtitle=counted(len(data.runs), "run") + span,
        style=Markup(read("report.css") + read("history/history.css")),
        data=Markup(data.as_json),
        script=Markup(script),
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
