"""Replaces the secrets in a spec's values with placeholders."""

import re
from typing import Any

from fleet_coordinator.privacy.scanner import learn_tokens
from fleet_proto.privacy.secret_names import is_credential_name, is_secret
from fleet_proto.privacy.secret_spans import endpoint_tokens, is_mixed_and_random
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.values import NumberText

_WORD_LISTS = ("command", "args", "wrap")
_SHELL_LINES = ("setup", *_WORD_LISTS)
_ANY_SERVER = "http://localhost"


def masked(value: Any, secrets: Secrets, key: str = "") -> Any:
    """Returns a masked copy of a spec or of any part of it. `key` is that part's dotted key."""
    return _masked(value, secrets, tuple(key.split(".")) if key else ())


def _masked(value: Any, secrets: Secrets, key: tuple[str, ...]) -> Any:
    # Drop a layer's prefix, such as `variants.NAME`, so that `key` starts with the setting's name.
    if key[:1] in (("variants",), ("arch",), ("host",)) and len(key) == 2:
        key = ()
    elif key[:1] == ("matrix",) and len(key) == 2:
        key = tuple(key[1].split("."))
    if key[:2] in (("build", "env"), ("build", "command"), ("server", "command")):
        key = key[1:]
    elif key[:2] in (("build", "config_settings"), ("load", "headers")):
        key = "env", *key[2:]
    elif key in (("load", "path"), ("server", "ready")) and isinstance(value, str):
        # The query of a path is masked like that of any URL.
        return _masked(_ANY_SERVER + value, secrets, ("env",)).removeprefix(_ANY_SERVER)
    if isinstance(value, dict):
        return {name: _masked(item, secrets, (*key, name)) for name, item in value.items()}
    setting = "".join(key[:1])
    if isinstance(value, list):
        if setting in (*_WORD_LISTS, "params") and all(isinstance(item, str | int | float) for item in value):
            value = _masked_words(value, secrets) if any(str(item).startswith("-") for item in value) else value
        return [_masked(item, secrets, key) for item in value]
    if setting in ("env", "params") and key[1:] and isinstance(value, str | int | float):
        text = getattr(value, "text", str(value))
        # Inside a table such as `credentials`, judge each value by the table's name too.
        name = "_".join(key[1:]) if any(map(is_credential_name, key[1:-1])) else key[-1]
        if is_secret(name, text) and (setting == "env" or not isinstance(value, float)):
            return secrets.hide(NumberText(text) if setting == "params" and isinstance(value, int) else text)
    if not isinstance(value, str):
        return value
    if setting not in ("env", "params", *_SHELL_LINES):
        return secrets.mask_urls(value)
    learn_tokens(value, secrets)
    for token in endpoint_tokens(value):
        secrets.hide(token)
    if re.fullmatch(r"[A-Za-z0-9]{20,}", value) and is_mixed_and_random(value):
        return secrets.hide(value)
    return secrets.mask_shell(value) if setting in _SHELL_LINES or " -" in value else secrets.mask_setting(value)


def _masked_words(words: list[Any], secrets: Secrets) -> list[Any]:
    texts = [getattr(word, "text", str(word)) for word in words]
    for text in texts:
        learn_tokens(text, secrets)
    changed = zip(words, texts, secrets.mask_words(texts), strict=True)
    return [new if new != text and isinstance(word, str | int) else word for word, text, new in changed]
