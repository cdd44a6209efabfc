"""The places where a library keeps its version. Each function returns a reader, which gives "" if it finds none."""

from __future__ import annotations

import re
from typing import Callable

from fleet_agent.libraries.elf import constants
from fleet_agent.libraries.elf.contents import Contents

VersionReader = Callable[[Contents], str]

_DOTTED = re.compile(r"\d+(?:\.\d+)+")


def in_text(pattern: str) -> VersionReader:
    """Reads a pattern's group from the constant strings. A pattern that starts with plain text is found far faster."""
    return lambda file: file.find_text(pattern)


def returned_text(function: str) -> VersionReader:
    return lambda file: _dotted(constants.returned_text(file.elf, function))


def stored_text(variable: str) -> VersionReader:
    return lambda file: _dotted(constants.stored_text(file.elf, variable))


def pointed_text(variable: str) -> VersionReader:
    return lambda file: _dotted(constants.pointed_text(file.elf, variable))


def returned_number(function: str, base: int = 100) -> VersionReader:
    """Reads a number whose three digits in the `base` are the version: 10507 is 1.5.7."""
    return lambda file: _unpacked(constants.returned_number(file.elf, function), base)


def stored_number(variable: str) -> VersionReader:
    return lambda file: _unpacked(constants.stored_number(file.elf, variable), 100)


def of_libxml2(file: Contents) -> str:
    """Reads a number that is stored as text, such as "20914-GITv2.9.14"."""
    digits = re.match(r"\d{5}\b", constants.pointed_text(file.elf, "xmlParserVersion"))
    return _unpacked(int(digits.group()), 100) if digits else ""


def of_libpq(file: Contents) -> str:
    """Reads PostgreSQL's number, which has had two parts since version 10: 90624 is 9.6.24, and 150004 is 15.4."""
    number = constants.returned_number(file.elf, "PQlibVersion") or 0
    return f"{number // 10000}.{number % 10000}" if number >= 100000 else _unpacked(number, 100)


def _dotted(text: str) -> str:
    match = _DOTTED.match(text)
    return match.group() if match else ""


def _unpacked(number: int | None, base: int) -> str:
    if number is None or not 0 < number < 100 * base**2:
        return ""
    return f"{number // base**2}.{number // base % base}.{number % base}"
