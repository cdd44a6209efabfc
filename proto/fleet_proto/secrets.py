"""Secrets, and the placeholders that stand for them in all that is stored or shown.

A secret is a URL's credentials, or the value of a variable with TOKEN, SECRET, PASSWORD or KEY as a word of its name.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
import shlex
from typing import Mapping

from fleet_proto.errors import FleetError

_SECRET_WORDS = frozenset({"TOKEN", "SECRET", "PASSWORD", "KEY"})
_CREDENTIALS = re.compile(r"(?<=://)(?<!ssh://)[^/?#\s\"']+(?=@)")
# A name, and one shell word with its quotes and escapes.
_ASSIGNMENT = re.compile(r"""\b(\w+)=((?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\([^()]*\)|[^\s;&|()'"\\])+)""")
# A word that only refers to a secret kept elsewhere.
_REFERENCE = re.compile(r'"?(\$\{?\w+\}?|\$\([^()]*\)|`[^`]*`)"?')
PLACEHOLDER = re.compile(r"<secret:[0-9a-f]{12}>")
# Hunting through free text for anything shorter would blank out ordinary numbers and words.
_SHORTEST_IN_TEXT = 4


def is_secret(name: str) -> bool:
    return not _SECRET_WORDS.isdisjoint(re.split(r"[^A-Z0-9]+", name.upper()))


class Secrets:
    """Remembers the secrets that it has seen, so as to find them again in logs and messages."""

    def __init__(self, salt: str) -> None:
        self.salt = salt
        self._placeholders: dict[str, str] = {}

    def hide(self, value: str) -> str:
        """The placeholder for a secret. Equal secrets get equal placeholders."""
        if not value or PLACEHOLDER.fullmatch(value):
            return value
        if value not in self._placeholders:
            digest = hashlib.sha256((self.salt + value).encode("utf-8", "replace")).hexdigest()
            self._placeholders[value] = f"<secret:{digest[:12]}>"
            # Printed through repr or JSON, a key of several lines is no longer whole.
            for line in value.splitlines() if "\n" in value else ():
                if len(line) >= 2 * _SHORTEST_IN_TEXT:
                    self.hide(line)
        return self._placeholders[value]

    def mask_urls(self, text: str) -> str:
        return _CREDENTIALS.sub(lambda match: self.hide(match.group()), text)

    def mask_shell(self, text: str) -> str:
        """Also hides what a shell line assigns to a secret variable."""

        def hide_value(match: re.Match[str]) -> str:
            name, word = match.groups()
            if not is_secret(name):
                return f"{name}={self.mask_shell(word)}" if "=" in word else match.group()
            if _REFERENCE.fullmatch(word):
                return match.group()
            with contextlib.suppress(ValueError):
                self.hide("".join(shlex.split(word)).replace("\\$", "$"))
            return f"{name}={self.hide(word)}"

        return self.mask_urls(_ASSIGNMENT.sub(hide_value, text))

    def mask_error(self, error: FleetError) -> FleetError:
        return type(error)(self.mask(error.message), self.mask(error.hint), map(self.mask, error.last_lines))

    def unknown_in(self, text: str) -> bool:
        """Whether a placeholder stands there that `reveal` could not fill."""
        return bool(PLACEHOLDER.search(self.reveal(text)))

    def are_in(self, text: str) -> bool:
        return any(value in text for value in self._placeholders if len(value) >= _SHORTEST_IN_TEXT)

    def mask(self, text: str) -> str:
        text = self.mask_urls(text)
        known = sorted((value for value in self._placeholders if len(value) >= _SHORTEST_IN_TEXT), key=len)
        if not known:
            return text
        # One pass, longest first, stepping over placeholders: a secret may be part of another or of a placeholder.
        pattern = "|".join([PLACEHOLDER.pattern, *map(re.escape, reversed(known))])
        return re.sub(pattern, lambda match: self.hide(match.group()), text)

    def mask_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        hidden = {name: self.hide(value) for name, value in variables.items() if is_secret(name)}
        return {name: hidden[name] if name in hidden else self.mask(value) for name, value in variables.items()}

    def reveal(self, text: str) -> str:
        """Put back the secrets whose placeholders are known."""
        values = {placeholder: value for value, placeholder in self._placeholders.items()}
        return PLACEHOLDER.sub(lambda match: values.get(match.group(), match.group()), text)
