"""Prints the cells of `fleet run --dry-run`."""

from collections.abc import Iterator
from typing import Any

from fleet_cli.render import units
from fleet_cli.render.documents.encoding import Document, print_document
from fleet_cli.render.documents.run import cell_identity
from fleet_cli.render.text import dim, heading, joined, print_lines, table
from fleet_coordinator.analysis.diagnosis.fact_tables import flat_settings
from fleet_coordinator.planning.preview import Preview, PreviewCell
from fleet_coordinator.spec.spec import Spec
from fleet_coordinator.wording.names import full_name
from fleet_coordinator.wording.units import counted
from fleet_proto.values import from_table


def print_preview(preview: Preview, as_json: bool) -> None:
    spec, previews = preview.spec, list(preview.cells())
    if as_json:
        print_document(_document(spec, previews))
    else:
        print_lines(_lines(spec, previews))


def _document(spec: Spec, previews: list[PreviewCell]) -> Document:
    measure = spec.measure
    return {
        "name": spec.name,
        "baseline": spec.baseline,
        "measure": {
            "rounds": measure.rounds or None,
            "budget": measure.budget_seconds,
            "timeout": measure.timeout_seconds,
            "memory": measure.memory_bytes or None,
            "margin": measure.margin,
            "unpaired_margin": measure.unpaired_margin,
            "profile": measure.profile,
        },
        "cells": [
            {**cell_identity(preview.cell), "settings": from_table(preview.cell.settings), "if_arch": preview.if_arch}
            for preview in previews
        ],
    }


def _rows(settings: dict[str, Any], prefix: str = "") -> list[list[str]]:
    return [[dim(prefix + key), value] for key, value in flat_settings(settings).items()]


def _lines(spec: Spec, previews: list[PreviewCell]) -> Iterator[str]:
    measure = spec.measure
    rounds = counted(measure.rounds, "round") if measure.rounds else "rounds as needed"
    limits = f"budget {units.duration(measure.budget_seconds)} · margin {measure.margin * 100:g}%"
    yield joined(heading(spec.name), f" · {counted(len(previews), 'cell')} · {rounds} · {limits}")
    for preview in previews:
        cell = preview.cell
        notes = [cell.arch or "architecture unknown until it is deployed"]
        if cell.variant == spec.baseline and len(spec.variants) > 1:
            notes.append("baseline")
        rows = _rows(from_table(cell.settings))
        for arch, changed in preview.if_arch.items():
            rows += [[dim(f"if {arch}"), "does not run"]] if changed is None else _rows(changed, f"if {arch}: ")
        yield from ("", joined(heading(full_name(cell)), dim(f" ({', '.join(notes)})")))
        yield from table(rows, indent=2, header=False)
