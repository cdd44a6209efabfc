"""Masks the secrets in a spec and its overrides, for a run to store."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from fleet_coordinator.errors import InputError
from fleet_coordinator.privacy.files import masked_file
from fleet_coordinator.privacy.settings import masked
from fleet_coordinator.spec import toml
from fleet_coordinator.spec.overrides import Override, leaves
from fleet_proto.privacy.secrets import Secrets


def stored_text(text: str, document: dict[str, Any], secrets: Secrets) -> str:
    """Returns the original text if it has no secret, and otherwise the masked document without its comments."""
    try:
        # The first pass only learns the secrets, since a value may be used before the key that shows it to be one.
        masked(document, secrets)
        clean = masked(document, secrets)
    except RecursionError:
        raise InputError("the spec is nested too deeply", "flatten its lists and tables") from None
    comments = "\n".join(line.partition("#")[2] for line in text.splitlines())
    if repr(clean) == repr(document) and secrets.mask(masked_file("", comments, secrets)) == comments:
        return text
    import tomli_w

    return tomli_w.dumps(as_written(clean))


def as_written(value: Any) -> Any:
    """Turns floats into Decimals, which tomli-w writes digit for digit, so that 3.10 does not become 3.1."""
    if isinstance(value, dict):
        return {key: as_written(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_written(item) for item in value]
    return Decimal(value.text) if isinstance(value, toml.Float) else value


def stored_override(argument: str, override: Override, secrets: Secrets) -> Iterator[str]:
    clean = masked(override.table, secrets)
    if repr(clean) == repr(override.table):
        yield argument
        return
    for key, value in leaves(clean).items():
        text = getattr(value, "text", None) or json.dumps(value, ensure_ascii=False)
        yield f"{'.'.join(map(json.dumps, key))}={text}"
