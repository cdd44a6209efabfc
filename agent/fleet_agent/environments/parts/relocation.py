"""Puts an environment's folder into the files that name their prefix or their interpreter."""

from __future__ import annotations

import os
import re
from pathlib import Path
from shlex import quote

from fleet_agent.environments.parts.manifests import Special, Treatment
from fleet_proto.errors import FleetError

# The start of a Python script, either plain or in the form for a path that cannot stand after "#!".
PYTHON_SHEBANG = re.compile(
    rb"#!/bin/sh\n'''exec' [^\n]*python[^\n]*'''\n"
    rb"|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''\n"
    rb"|#!/(?!usr/bin/env )[^\n]*/python[\d.]*t?(?P<options> -[^\n]*)?\n"
)
_ENTRY_POINT = re.compile(r"\s*([^\s=/]+)\s*=\s*([\w.]+)\s*:\s*([\w.]+)\s*(\[.*\]\s*)?")
# Linux before 5.1 cuts a script's first line off here.
_LONGEST_SHEBANG = 127
# The length of conda-build's placeholder, and so the room that an installed binary has for a prefix.
_LONGEST_PREFIX = 255


def relocated(data: bytes, special: Special, prefix: Path, what: str) -> bytes:
    """Returns a file's content for the new prefix. `what` names the file in an error."""
    treatment, old, new = special.treatment, os.fsencode(special.text), os.fsencode(prefix)
    if treatment == Treatment.BINARY and len(new) > len(old) and old in data:
        raise FleetError(
            f"{what} has room for a prefix of {len(old)} characters, and {prefix} has {len(new)}",
            "move the agent to a shorter path, with FLEET_HOME or `fleet deploy HOST --folder PATH`",
        )
    if treatment in (Treatment.BINARY, Treatment.COPIED_BINARY):
        return _in_strings(data, old, new)
    if treatment == Treatment.TEXT:
        return _with_usable_shebang(data.replace(old, new), new)
    script = PYTHON_SHEBANG.match(data) if treatment == Treatment.SCRIPT else None
    data = data[script.end() :] if script else data
    if old:  # A real prefix, unlike a placeholder, can be the start of another folder's name.
        data = re.sub(re.escape(old) + rb"(?![\w.-])", lambda _: new, data)
    return _shebang(prefix, script["options"] or b"") + data if script else _with_usable_shebang(data, new)


def _in_strings(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replaces a prefix in C strings, without moving anything else.

    A string grows into the zeros that an earlier replacement left behind it. One that lacks the room stays as it is.
    """
    result, start = bytearray(data), data.find(old)
    while start >= 0 and len(new) <= max(len(old), _LONGEST_PREFIX):
        end = data.find(b"\0", start)
        if end < 0:
            break
        string = data[start:end].replace(old, new).ljust(end - start, b"\0") + b"\0"
        if data[end : start + len(string)] == bytes(start + len(string) - end):
            result[start : start + len(string)] = string
        start = data.find(old, end)
    return bytes(result)


def _with_usable_shebang(data: bytes, prefix: bytes) -> bytes:
    """As conda does, leaves it to PATH to find an interpreter whose path is too long or has a space."""
    line, newline, rest = data.partition(b"\n")
    found = re.fullmatch(rb"#! *" + re.escape(prefix) + rb"\S*/(\S+.*)", line)
    if found and (len(line) > _LONGEST_SHEBANG or b" " in prefix):
        has_options = len(found[1].split()) > 1
        return (b"#!/usr/bin/env -S " if has_options else b"#!/usr/bin/env ") + found[1] + newline + rest
    return data


def _shebang(prefix: Path, options: bytes = b"") -> bytes:
    python = prefix / "bin" / "python"
    line = b"#!" + os.fsencode(python) + options
    if len(line) <= _LONGEST_SHEBANG and " " not in str(python):
        return line + b"\n"
    return b"#!/bin/sh\n'''exec' " + os.fsencode(quote(str(python))) + options + b' "$0" "$@"\n' + b"' '''\n"


def entry_point(definition: str, prefix: Path, package: str) -> tuple[str, bytes]:
    """Returns the name and the content of the script for "NAME = MODULE:FUNCTION"."""
    found = _ENTRY_POINT.fullmatch(definition)
    if not found or not found[1].strip("."):
        raise FleetError(f"{package} has the malformed entry point {definition!r}", "use another build of it")
    name, module, function = found.groups()[:3]
    lines = ["import sys", f"from {module} import {function.partition('.')[0]}", "if __name__ == '__main__':"]
    return name, _shebang(prefix) + "\n".join([*lines, f"    sys.exit({function}())\n"]).encode()
