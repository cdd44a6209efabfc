"""Tells which lines of output say the same thing."""

import re

_VARYING = re.compile(r"\S*[/\\]\S*|\S*\d\S*")


def line_kind(line: str) -> str:
    """Returns the line's words without its paths, numbers and ids, which differ from one process to the next."""
    return " ".join(_VARYING.sub("", line).split())[:200]
