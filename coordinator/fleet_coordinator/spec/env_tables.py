"""Refuses a setting that was written under an [env] header by mistake, where it would only set a variable."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.settings.keys import ALL_KEYS, MEASURE_KEYS

_KEY_AT_LINE_START = re.compile(rf"^[ \t]*({'|'.join(ALL_KEYS)})(?=[ \t]*=)", re.MULTILINE)
_MARK = "--on-line-"


def _env_tables(layer: Any, path: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for key, table in layer.items() if isinstance(layer, dict) else ():
        key = key.partition(_MARK)[0]
        if key == "env" and isinstance(table, dict):
            yield path + key, table
        elif key == "matrix":
            yield from _env_tables(table, f"{path}{key}.")
        elif key in ("variants", "arch", "host") and isinstance(table, dict):
            for name, inner in table.items():
                yield from _env_tables(inner, f"{path}{key}.{name}.")


def check_env_tables(text: str, path: Path) -> None:
    """Allows a setting's name as a variable if it is written as `env.model` or in quotes, or is used as `$model`."""
    toml.parse(text, path)  # Reports syntax errors, before the text is changed below.
    # A parsed document does not say how a key was written, so bare keys at the start of a line get a suffix.
    lines = enumerate(text.split("\n"), 1)
    marked = "\n".join(_KEY_AT_LINE_START.sub(rf"\g<0>{_MARK}{number}", line) for number, line in lines)
    for header, table in _env_tables(toml.parse(marked, path)):
        for key, _, number in (name.partition(_MARK) for name in table):
            if number and not re.search(rf"\$\{{?{key}\b", text):
                advice = "move it under [measure]" if key in MEASURE_KEYS else "move it above that header"
                raise InputError(
                    f"{path}, line {number}: `{key}` stands under [{header}], so it would only set a variable",
                    f'{advice}; or, if you do mean a variable, put its name in quotes: "{key}" = …',
                )
