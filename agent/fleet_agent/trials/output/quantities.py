"""Parses numbers as programs print them: with separators, exponents and units."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

# Spaces and apostrophes only ever stand between thousands.
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:[ '’\xa0\u202f]\d{3})+(?!\d)|\d|(?=[.]\d))(?:[.,_]?\d)*\.?(?:[eE][-+]?\d+)?")
_SECONDS = {
    name: seconds
    for seconds, names in (
        (1e-9, "ns nsec nanosecond"),
        (1e-6, "us µs \u03bcs usec microsecond"),
        (1e-3, "ms msec milli millisecond"),
        (1.0, "s sec second"),
        (60.0, "min minute"),
        (3600.0, "h hr hour"),
        (86400.0, "day"),
    )
    for word in names.split()
    for name in {word, word if word.endswith("s") else f"{word}s"}
}
_CLOCK = re.compile(r"^\s*(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)")
# One part of `1h 30min` or of the shell's `2m3.5s`. An m means minutes only there: alone it may be metres or millions.
_PART = rf"(\d+(?:\.\d+)?) ?({'|'.join(sorted([*_SECONDS, 'm'], key=len, reverse=True))})(?![a-z]) ?"
_PARTS = re.compile(rf"^\s*(?:{_PART}){{2,}}")
_PREFIX = re.compile(r"([kKMGT])(i(?=B))?(?![a-z])(?![A-Z]{2})\s*|([kKMGT])(?=(?i:flop|ops?\b|it\b|tok|hz))")
_POWERS = {"k": 1, "K": 1, "M": 2, "G": 3, "T": 4}


class Unit(NamedTuple):
    scale: float
    # 1 for a time, -1 for a rate, and 0 for anything else.
    seconds: int
    # What is counted, such as "tokens" in tokens/s.
    noun: str = ""


def read_unit(text: str) -> Unit:
    scale, seconds, noun = 1.0, 0, ""
    for part, sign in zip(re.split(r"/| per ", text, maxsplit=1), (1, -1)):
        part = part.strip(" ,.;:()[]")
        prefix = _PREFIX.match(part)
        if part.partition(" ")[0] in _SECONDS:
            scale, seconds = scale * _SECONDS[part.partition(" ")[0]] ** sign, seconds + sign
        elif prefix:
            scale *= (1024.0 if prefix[2] else 1000.0) ** (sign * _POWERS[prefix[1] or prefix[3]])
            noun = part[prefix.end() :]
        else:
            noun = part
    return Unit(scale, seconds, noun)


def _with_plain_seconds(text: str) -> str:
    """Rewrites a leading time such as `1:30` or `1h 30min` as a number of seconds."""

    def of_clock(clock: re.Match[str]) -> str:
        return f"{sum(float(part or 0) * unit for part, unit in zip(clock.groups(), (3600, 60, 1)))} s"

    def of_parts(parts: re.Match[str]) -> str:
        return f"{sum(float(n) * _SECONDS.get(unit, 60) for n, unit in re.findall(_PART, parts.group()))} s"

    return _PARTS.sub(of_parts, _CLOCK.sub(of_clock, text))


def base_unit(text: str, higher_is_better: bool) -> str:
    """Chooses a metric's unit from one printed value, if the spec gives none. For a rate, s/it becomes it/s."""
    text = _with_plain_seconds(text)
    number = _NUMBER.search(text)
    unit = read_unit(text[number.end() :] if number else "")
    is_rate = unit.seconds < 0 or (unit.seconds > 0 and higher_is_better and unit.noun)
    return (f"{unit.noun}/s" if is_rate else "s" if unit.seconds else unit.noun)[:20]


def _without_separators(text: str) -> str:
    """Removes thousands separators. A comma is a decimal point only where it cannot separate thousands."""
    text = re.sub(r"[ '’\xa0\u202f_]", "", text).rstrip(".")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?([eE].*)?", text):
        return text.replace(",", "")
    if re.fullmatch(r"[-+]?\d{1,3}(\.\d{3})+,\d+|[-+]?\d{1,3}(\.\d{3}){2,}", text):
        text = text.replace(".", "")
    return text.replace(",", ".")


def read_quantity(text: str, wanted: str) -> float | None:
    """Returns the text's first number in the wanted unit, inverting s/it to it/s if needed, or else None."""
    text = _with_plain_seconds(text)
    number = _NUMBER.search(text)
    if number is None:
        return None
    try:
        value = float(_without_separators(number.group()))
    except ValueError:
        return None
    given, asked = read_unit(text[number.end() :]), read_unit(wanted)
    value *= given.scale
    if given.seconds * asked.seconds < 0:
        value = 1 / value if value else math.inf
    # A number without a unit is already in the wanted unit. So is `1.2k`, unless the wanted unit has a prefix too.
    if given.seconds or given.noun or (given.scale != 1 and _PREFIX.match(wanted)):
        value /= asked.scale if given.seconds or not asked.seconds else read_unit(wanted.partition("/")[0]).scale
    return abs(value) if math.isfinite(value) and value >= 0 else None
