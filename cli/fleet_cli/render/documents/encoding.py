"""Turns a document into JSON text, marked with the format's number."""

import json
import math
from datetime import UTC, datetime
from typing import Any

from fleet_cli.render.text import print_text

FORMAT = 1

Document = dict[str, Any]


def print_document(document: Document) -> None:
    print_text(document_text(document))


def document_text(document: Document) -> str:
    try:
        return json.dumps({"format": FORMAT, **document}, allow_nan=False)
    except ValueError:
        return json.dumps(_finite({"format": FORMAT, **document}))


def _finite(value: Any) -> Any:
    """Replaces inf and nan by strings. A spec's TOML can hold them, but JSON cannot."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
