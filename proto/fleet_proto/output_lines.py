"""Tells which lines of output say the same thing."""

import re

_VARYING = re.compile(r"[\d/\\]")


def line_kind(line: str) -> str:
    """Returns the line's words without its paths, numbers and ids, which differ from one process to the next."""
    return " ".join(word for word in line.split() if not _VARYING.search(word))[:200]
