"""Reads a netrc file. The standard library's `netrc` rejects files that uv accepts, as with a line `#machine old`."""

import os
import re
from pathlib import Path

_WORD = re.compile(r'\s*(?:"((?:\\.|[^"\\])*)"|((?:\\.|\S)+))', re.DOTALL)
_COMMENT = re.compile(r"\s*#.*")
_MACRO = re.compile(r"\s*macdef\s.*?(\n\n|\Z)", re.DOTALL)


def netrc_login(host: str) -> tuple[str, str] | None:
    """Returns the user and the password for a host, or else the `default` entry's. File permissions are not checked."""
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
    keyword, position = "", 0
    while word := _WORD.match(text, position):
        # `#` starts a comment only where a keyword is expected, since a password may start with `#`.
        if not keyword and (skipped := _COMMENT.match(text, position) or _MACRO.match(text, position)):
            position = skipped.end()
            continue
        value, position = re.sub(r"\\(.)", r"\1", word[2] or word[1]), word.end()
        if keyword == "machine" or (not keyword and value == "default"):
            entry = entries[value] = {}
            keyword = ""
        elif keyword:
            entry[keyword], keyword = value, ""
        else:
            keyword = value
    return entries
