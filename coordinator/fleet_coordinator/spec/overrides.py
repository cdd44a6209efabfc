"""Parses `--set KEY=VALUE`."""

import json
import re
from dataclasses import dataclass
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.settings.keys import TOP_LEVEL_KEYS
from fleet_coordinator.spec.settings.libraries import with_whole_pattern


@dataclass(frozen=True)
class Override:
    key: tuple[str, ...]
    value: Any

    @property
    def table(self) -> dict[str, Any]:
        return nested(self.key, self.value)

    @property
    def is_setting(self) -> bool:
        """A setting is applied as a last layer. Any other key, such as `hosts`, edits the spec's document."""
        return self.key[0] not in (*TOP_LEVEL_KEYS, "arch", "host")


def nested(key: tuple[str, ...], value: Any) -> dict[str, Any]:
    return {key[0]: nested(key[1:], value) if key[1:] else value}


def leaves(table: dict[str, Any], prefix: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    """Flattens nested tables, and maps the path of keys to each value."""
    found: dict[tuple[str, ...], Any] = {}
    for key, value in table.items():
        found |= leaves(value, (*prefix, key)) if isinstance(value, dict) else {(*prefix, key): value}
    return found


def parse_override(argument: str) -> Override:
    name, equals, text = argument.partition("=")
    # TOML allows no * in a bare key, and the shell has removed any quotes around a library pattern.
    quoted = re.sub(r"""(?<=\breplace_libraries\.)[^"']+$""", lambda rest: json.dumps(rest[0].strip()), name)
    try:
        (key,) = map(with_whole_pattern, leaves(toml.loads(f"{quoted} = 0")))
        argument.encode()
    except (ValueError, RecursionError):
        equals = ""
    if not equals:
        # If the user typed a space for the `=`, the text after it may be a secret, so the message omits it.
        word, space, _ = name.strip().partition(" ")
        name = f"{word} ..." if space else name
        raise InputError(
            f"--set {ascii(name)[1:-1]}: expected KEY=VALUE", "write it as --set threads=4 or --set env.NAME=text"
        )
    try:
        # With the brackets, text such as "1 # or 2" fails to parse and stays a string, and does not become 1.
        (value,) = toml.loads(f"value = [{text}]")["value"]
    except (ValueError, RecursionError):
        return Override(key, text)
    is_date = not isinstance(value, str | int | float | list | dict)
    # `cpus` and variables are always strings, even if the shell has removed their quotes.
    is_text = (key[-1] == "cpus" or key[-2:-1] == ("env",)) and "params" not in key and isinstance(value, int | float)
    return Override(key, text if is_date or is_text or text.rstrip().endswith(",") else value)
