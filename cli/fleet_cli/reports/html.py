"""Formats a page as one HTML file, whose security policy lets it fetch nothing and run only its own script."""

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from fleet_cli.render.text import clean
from fleet_cli.reports import drawing
from fleet_cli.reports.host_plots import HostAxes
from fleet_cli.reports.page import Page

# A table with a filter shows this many rows at first, since a browser takes a second to lay out thousands.
_FIRST_ROWS = 200


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _escaped(value: object) -> object:
    """Escapes control characters, and those that reverse the direction of text, in every string of the page."""
    return "\n".join(map(clean, value.split("\n"))) if type(value) is str and not value.isprintable() else value


def as_html(page: Page) -> str:
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_escaped
    )
    templates.globals.update(kind=lambda block: type(block).__name__, axis_of=drawing.Axis, frames_of=drawing.frames)
    templates.globals.update(first_rows=_FIRST_ROWS, host_axes_of=HostAxes)
    script = _read("report.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assets = {"style": Markup(_read("report.css")), "script": Markup(script), "digest": digest}
    return templates.from_string(_read("report.html")).render(page=page, **assets) + "\n"
