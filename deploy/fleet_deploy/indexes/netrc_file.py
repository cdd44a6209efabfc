"""Reads a netrc file. Python's own reader gives up on files that uv takes, such as one with a line `#machine old`."""

import os
import re
from pathlib import Path

_WORD = re.compile(r'\s*(?:"((?:\\.|[^"\\])*)"|((?:\\.|\S)+))', re.DOTALL)
_COMMENT = re.compile(r"\s*#.*")
_MACRO = re.compile(r"\s*macdef\s.*?(\n\n|\Z)", re.DOTALL)


def netrc_login(host: str) -> tuple[str, str] | None:
    """The user and the password for a host, or else the default ones. Others may be able to read the file."""
    files = (os.path.expanduser(file) for file in (os.environ.get("NETRC", ""), "~/.netrc"))
    try:
        entries = _entries(Path(next(filter(os.path.exists, files), os.devnull)).read_text("utf-8", "replace"))
    except OSError:
        return None
    entry = entries.get(host, entries.get("default"))
    return (entry.get("login", entry.get("user", "")), entry.get("password", "")) if entry else None


def _entries(text: str) -> dict[str, dict[str, str]]:
    entries: dict[str, dict[str, str]] = {}
    entry: dict[str, str] = {}
    keyword, place = "", 0
    while word := _WORD.match(text, place):
        # A value may start with `#`.
        if not keyword and (skipped := _COMMENT.match(text, place) or _MACRO.match(text, place)):
            place = skipped.end()
            continue
        value, place = re.sub(r"\\(.)", r"\1", word[2] or word[1]), word.end()
        if keyword == "machine" or (not keyword and value == "default"):
            entry = entries[value] = {}
            keyword = ""
        elif keyword:
            entry[keyword], keyword = value, ""
        else:
            keyword = value
    return entries
