"""The JSON document of `fleet history`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache

from fleet_cli.render.catalogue.history_steps import step_command
from fleet_cli.render.documents.builds import commit_fields
from fleet_cli.render.documents.encoding import Document, timestamp
from fleet_cli.render.documents.run import cell_identity
from fleet_coordinator.analysis.history.cells import CellHistory, Point, Step
from fleet_proto.series import TIME


def history_document(name: str, histories: Sequence[CellHistory]) -> Document:
    # A suite's benchmarks share their changes.
    change_fields = cache(asdict)

    def point(found: Point) -> Document:
        origin = found.origin
        return {
            "run": found.run,
            "started": timestamp(origin.started),
            "host": origin.host,
            "commit": commit_fields(origin.commit),
            "modified": origin.is_modified,
            "value": found.value,
            "trials": found.trials,
            "verdict": found.judgement.verdict if found.judgement else None,
            "changes": [*map(change_fields, found.changes)],
        }

    def step(history: CellHistory, found: Step) -> Document:
        judgement = found.judgement
        return {
            "before": found.before.run,
            "after": found.after.run,
            "ratio": (judgement.inverted() if history.is_rate else judgement).ratio,
            "verdict": judgement.verdict,
            "paired": found.is_paired,
            "changes": [*map(change_fields, found.after.changes)],
            "command": step_command(history, found),
        }

    cells = [
        {
            **cell_identity(history.cell),
            "metric": str(history.series),
            "unit": "s" if history.series == TIME else history.unit or None,
            "points": [*map(point, history.points)],
            "steps": [step(history, each) for each in history.steps],
        }
        for history in histories
    ]
    return {"name": name, "cells": cells}
