"""A value in a spec, with methods that check its type and with its location for error messages."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.toml import Float

_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_MAX_DEPTH = 20


@dataclass(frozen=True)
class Field:
    value: Any
    # The spec's file name, or "--set".
    source: str
    key: tuple[str, ...]
    # The folder that relative paths start at.
    folder: Path

    def child(self, key: str, value: Any) -> "Field":
        return replace(self, value=value, key=(*self.key, key))

    def error(self, message: str, hint: str) -> InputError:
        where = ".".join(self.key)
        return InputError(f"{self.source}: {where}: {message}" if where else f"{self.source}: {message}", hint)

    def wrong_type(self, expected: str, example: str) -> InputError:
        return self.error(
            f"expected {expected}, but got {_describe(self.value)}", f"write it as {self.key[-1]} = {example}"
        )

    def text(self, example: str = '"…"') -> str:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            raise self.wrong_type("a string", example)
        return self.value.strip()

    def word(self, example: str) -> str:
        """Returns a string, or a number's source text."""
        if isinstance(self.value, Float):
            return self.value.text
        if type(self.value) is int or (isinstance(self.value, str) and "\0" not in self.value):
            return str(self.value)
        raise self.wrong_type("a string or a number", example)

    def texts(self, example: str) -> list[str]:
        """Returns a list of strings. A single string counts as a list of one."""
        items = [self.value] if isinstance(self.value, str) else self.value
        if not isinstance(items, list):
            raise self.wrong_type("a list of strings", example)
        return [replace(self, value=item).text(example) for item in items]

    def items(self, example: str) -> Iterator[tuple[str, "Field"]]:
        if not isinstance(self.value, dict):
            raise self.wrong_type("a table", example)
        return ((key, self.child(key, value)) for key, value in self.value.items())

    def boolean(self) -> bool:
        if str(self.value).lower() not in ("true", "false"):
            raise self.wrong_type("true or false", "true")
        return str(self.value).lower() == "true"

    def count(self, most: int, example: str, expected: str = "a whole number") -> int:
        text = str(self.value).strip() if type(self.value) in (int, str) else ""
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
            raise self.wrong_type(f"{expected} from 1 to {most:,}", example)
        return int(text)

    def fraction(self) -> float:
        text = str(self.value).strip()
        try:
            number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            number = math.nan
        if not 0 < number < 1:
            raise self.wrong_type("a fraction between 0 and 1", "0.03 for 3%")
        return number

    def seconds(self) -> float:
        """Parses a duration: "90s", "5m", "1h30m" or a number of seconds."""
        text = str(self.value).lower().replace(" ", "")
        text += "s" if re.fullmatch(r"[\d.]+", text) else ""
        part = r"(\d+(?:\.\d+)?)(ms|sec|min|s|m|h)"
        parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
        if not 0 < seconds < 1e8:
            raise self.wrong_type("a duration", '"90s", "5m" or "2h"')
        return seconds

    def size(self) -> int:
        """Returns the bytes in "16GB" or "512MiB". A bare number is refused, since nobody means 16 bytes."""
        found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt])(i?)b?", str(self.value).strip().lower())
        size = int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1)) if found else 0
        if not 1e6 <= size < 2**63:
            raise self.wrong_type("a size of at least 1MB, with its unit", '"16GB" or "512MiB"')
        return size

    def path(self, text: str) -> Path:
        return self.folder / (Path(text).expanduser() if text.startswith("~/") else text)

    def existing(self, text: str, what: str) -> Path:
        path = self.path(text)
        try:
            path.stat()
        except OSError as error:
            reason = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
            raise self.error(f"{what} {text} {reason}", f"paths start at the spec's folder, {self.folder}") from None
        return path

    def plain(self) -> Any:
        """Returns the value as built-in types. Refuses what cannot be sent to a workload, such as a date."""
        value = self.value
        if len(self.key) > _MAX_DEPTH:
            raise self.error("this is nested too deeply", "flatten it")
        if isinstance(value, dict):
            return {key: field.plain() for key, field in self.items("{}")}
        if isinstance(value, list):
            return [self.child(str(index), item).plain() for index, item in enumerate(value)]
        if not isinstance(value, str | int | float) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
            raise self.error(f"a workload cannot be given {_describe(value)}", "put it in quotes")
        return float(value) if isinstance(value, float) else value


def _describe(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f'the string "{value[:60]}"' if value.strip() else "an empty string"
    if isinstance(value, int | float):
        return f"the number {str(value)[:30]}"
    return "a table" if isinstance(value, dict) else "a list" if isinstance(value, list) else "a date or time"
