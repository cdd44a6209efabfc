"""Reads users' text files and parses TOML, with advice on common mistakes."""

import re
from pathlib import Path
from typing import Any

import tomli
import webencodings

from fleet_coordinator.errors import InputError
from fleet_proto.privacy.secret_names import NAME_PARTS, looks_random

MAX_TEXT_BYTES = 4 * 1024 * 1024


class Float(float):
    """A float that keeps its source text, since `python = 3.10` does not mean 3.1."""

    text: str

    def __new__(cls, text: str) -> "Float":
        number = super().__new__(cls, text)
        number.text = text.replace("_", "")
        return number


def read_text(path: Path, what: str, most_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{what} {path} does not exist", "check its path") from None
    except OSError as error:
        raise InputError(f"cannot read {what} {path}: {error.strerror}", "check its path") from None
    if len(data) > most_bytes:
        raise InputError(f"{what} {path} is larger than {most_bytes >> 20} MiB", "check that it is the right file")
    try:
        text, _ = webencodings.decode(data, "utf-8", "strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text", "save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{what} {path} is not UTF-8 text", "save the file as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


def loads(text: str) -> dict[str, Any]:
    return tomli.loads(text, parse_float=Float)


def parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply", "flatten its lists and tables") from None
    except ValueError as error:
        reason, _, place = str(error).rpartition(" (at ")
        lines = text.rstrip().split("\n")
        found = re.match(r"line (\d+)", place)
        number = min(int(found[1]), len(lines)) if found else len(lines)
        line = lines[number - 1].strip()
        raise InputError(
            f"{path}, line {number}: broken TOML: {reason or error}", _advice(reason, line), _shown(line)
        ) from None


def _shown(line: str) -> list[str]:
    """Returns the line to quote in an error, or nothing if it may hold a secret, which cannot be masked this early."""
    return [] if re.search(rf"(?i){NAME_PARTS}|://.*[@?]", line) or looks_random(line) else [line[:200]]


def _advice(reason: str, line: str) -> str:
    if re.search("[“”‘’]", line):
        return 'replace the curly quotes by straight ones (")'
    if line.startswith(("```", "~~~")):
        return "remove the code fence that came along with the pasted text"
    if "\xa0" in line:
        return "replace the no-break space by an ordinary one"
    if "overwrite" in reason or "twice" in reason:
        return "a key or a table may stand only once"
    if "\\" in line:
        return "put text that has backslashes in 'single quotes'"
    if reason == "Invalid value":
        return 'text needs quotes, as in key = "text", and truth values are true and false'
    return "check this line, and the one before it for an unclosed quote or bracket"
