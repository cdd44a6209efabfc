"""A page as one HTML file, which may fetch nothing and run no script but its own."""

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from fleet_cli.render.text import clean
from fleet_cli.reports import drawing
from fleet_cli.reports.page import Page, Table, Text


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _shown(value: object) -> object:
    """Characters that turn text around, or are not allowed in it, appear as their escapes."""
    return "\n".join(map(clean, value.split("\n"))) if type(value) is str and not value.isprintable() else value


def _is_numeric(table: Table, column: int) -> bool:
    return any(isinstance(entry := row[column], Text) and entry.number is not None for row in table.rows)


def as_html(page: Page) -> str:
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_shown
    )
    templates.globals.update(
        kind=lambda block: type(block).__name__,
        as_text=lambda entry: entry if isinstance(entry, Text) else Text(entry),
        is_numeric=_is_numeric,
        axis_of=drawing.Axis,
        frames_of=drawing.frames,
    )
    script = _read("report.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assets = {"style": Markup(_read("report.css")), "script": Markup(script), "digest": digest}
    return templates.from_string(_read("report.html")).render(page=page, **assets) + "\n"
