"""Masks secrets in text: replaces each with a placeholder, a salted digest such as <secret:3f9a1c07be52>."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import re
import shlex
from typing import Callable, Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

from fleet_proto.errors import FleetError
from fleet_proto.privacy import secret_spans
from fleet_proto.privacy.secret_names import is_number, is_ordinary, is_secret, is_words, looks_random
from fleet_proto.privacy.secret_spans import PLACEHOLDER, Span
from fleet_proto.values import NumberText

# Minimum lengths for masking a secret that looks like a word or a number. Shorter ones would match harmless text.
_MIN_WORD_LENGTH, _MIN_NUMBER_LENGTH, _MIN_LENGTH_IN_FILES = 4, 6, 8
# Default passwords of test databases. They are not searched for in files, since code uses them as keys and names too.
_DEFAULT_PASSWORDS = ("password", "postgres")
# A log may have a signed URL on every line. Beyond this many search terms, a new secret is masked only where found.
_MAX_TERMS = 2000


def _replaced(text: str, spans: Iterable[Span], change: Callable[[str], str]) -> str:
    """Replaces each span of the text by `change(its text)`. Where spans overlap, the one that starts first wins."""
    parts, done = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            parts += [text[done:start], change(text[start:end])]
            done = end
    return "".join([*parts, text[done:]])


def _encodings(value: str) -> list[str]:
    """Returns the escaped forms in which programs commonly print a value: URL, JSON, repr and base64."""
    data = value.encode("utf-8", "replace")
    return [quote(data, safe=""), json.dumps(value)[1:-1], repr(value)[1:-1], base64.b64encode(data).decode()]


class Secrets:
    """Masks text, and remembers each secret that it finds, so that it can mask the same secret in later text."""

    def __init__(self, salt: str) -> None:
        self.salt = salt
        # Maps each placeholder to its real value, for `reveal`.
        self._values: dict[str, str] = {}
        # The search terms: maps each secret, and each encoding or part of it, to the secret's placeholder.
        self._terms: dict[str, str] = {}
        # Maps a private variable's name to its values, which are masked where they follow that name.
        self._private_variables: dict[str, set[str]] = {}
        # The search terms that are only values of private variables, and are not known to be credentials.
        self._private_only: set[str] = set()

    @property
    def search_terms(self) -> dict[str, str]:
        return dict(self._terms)

    def search_terms_for(self, text: str) -> dict[str, str]:
        """Returns the search terms of only those secrets that occur in the text."""
        placeholders = {self._terms[value] for value in self.terms_in(text)}
        return {value: placeholder for value, placeholder in self._terms.items() if placeholder in placeholders}

    def adopt(self, search_terms: Mapping[str, str]) -> None:
        """Adds the search terms of another instance, with that instance's placeholders."""
        self._terms.update(search_terms)

    def placeholder(self, value: str) -> str:
        """Returns a value's placeholder. Unlike `hide`, it does not make the value a search term."""
        if not value or PLACEHOLDER.fullmatch(value):
            return value
        kind = "\0number\0" if isinstance(value, NumberText) else ""
        digest = hashlib.sha256((self.salt + kind + value).encode("utf-8", "replace")).hexdigest()
        placeholder = f"<secret:{digest[:12]}>"
        self._values[placeholder] = value
        return placeholder

    def hide(self, value: str) -> str:
        """Returns a secret's placeholder, and masks the secret in all later text."""
        placeholder = self.placeholder(value)
        self._private_only.discard(value)
        if placeholder != value and value not in self._terms:
            self._terms[value] = placeholder
            for encoded in _encodings(value) if len(value) >= _MIN_LENGTH_IN_FILES else ():
                self._terms.setdefault(encoded, placeholder)
            # A program may print only the token of "Bearer TOKEN", or of a webhook's URL.
            for part in re.findall(r"[\w-]{12,}", value):
                if not is_words(part):
                    self._terms.setdefault(part, placeholder)
            # A key of several lines may be printed line by line.
            for line in map(str.strip, value.splitlines()) if "\n" in value else ():
                if not (is_ordinary(line) or line.startswith("-----")):
                    self.hide(line)
        return placeholder

    def _learn(self, value: str, search_for_it: bool) -> None:
        if search_for_it and len(self._terms) < _MAX_TERMS:
            self.hide(value)
        else:
            self.placeholder(value)

    def keep_private(self, name: str, value: str, everywhere: bool) -> None:
        """Masks a variable's value in output where it follows the variable's name or, with `everywhere`, anywhere."""
        self._private_variables.setdefault(name, set()).add(value)
        if everywhere and value not in self._terms:
            self.hide(value)
            self._private_only.add(value)

    def is_private(self, name: str, value: str) -> bool:
        return value in self._private_variables.get(name, ())

    def knows(self, value: str) -> bool:
        return value in self._terms

    def terms_in(self, text: str) -> list[str]:
        return [value for value in self._terms if value in text]

    def mask_urls(self, text: str) -> str:
        return _replaced(text, self._in_urls(text, in_code=False), self.placeholder)

    def _in_urls(self, text: str, in_code: bool) -> list[Span]:
        spans = []
        for kind, (start, end) in secret_spans.in_urls(text, in_code) if "://" in text else ():
            part = text[start:end]
            spans.append((start, end))
            if kind == "login":
                inner = [secret_spans.escaped_login(part), part.partition(":")[2]]
                inner += [secret_spans.escaped_login(inner[1]), unquote(inner[1]), unquote(part)]
            else:
                inner = secret_spans.query_secrets(part, in_code) if kind == "query" else []
                inner += [unquote(value) for value in inner]
            for value in (part, *inner):
                # Examples often say `user:pass@`, and the word `pass` must not be masked throughout a log.
                self._learn(value, search_for_it=len(value) >= _MIN_NUMBER_LENGTH)
        return spans

    def mask_setting(self, text: str) -> str:
        """Masks one value of a spec, in such a way that `reveal` restores it exactly."""
        spans = [*self._in_urls(text, in_code=False), *self._discovered(text, is_source=False)]
        return _replaced(text, [*spans, *self._known(text, _as_whole_value)], self.placeholder)

    def mask_shell(self, text: str) -> str:
        """Masks a shell line like any setting, and also the values that it gives to secret variables and options."""

        def hide_word(word: str) -> str:
            with contextlib.suppress(ValueError):
                self.hide("".join(shlex.split(word)).replace("\\$", "$"))
            return self.hide(word)

        urls = [(start, end) for _, (start, end) in secret_spans.in_urls(text)]
        words = (span for span in secret_spans.in_shell(text) if not any(a <= span[0] < b for a, b in urls))
        return self.mask_setting(_replaced(text, words, hide_word))

    def mask_words(self, words: Sequence[str]) -> list[str]:
        """Masks a command that is given as a list, where an option and its value are separate items."""
        line = " ".join(map(shlex.quote, words))
        marked = {line[start:end] for start, end in secret_spans.in_shell(line)}
        masked = []
        for previous, word in zip(["", *words], words):
            name, _, value = word.partition("=")
            if previous.startswith(("-", "login")) and shlex.quote(word) in marked:
                masked.append(self.hide(word))
            elif re.fullmatch(r"[\w.+-]+", name) and is_secret(name.rpartition(".")[2], value):
                masked.append(f"{name}={self.hide(value)}")
            else:
                for part in marked:
                    self.hide(part if part in word and not is_ordinary(part) else "")
                masked.append(self.mask_shell(word))
        return masked

    def _discovered(self, text: str, is_source: bool) -> list[Span]:
        """Returns the spans of secrets that their name or form gives away. All but plain words become search terms."""
        spans = [*secret_spans.by_form(text), *secret_spans.in_text(text, is_source, self.knows)]
        for value in (text[start:end] for start, end in spans):
            self._learn(value, search_for_it=not is_ordinary(value))
        return spans

    def _known(self, text: str, plain_pattern: Callable[[str], str], in_own_file: bool = False) -> list[Span]:
        """Returns the spans of the search terms. A plain word or number counts only where `plain_pattern` matches.

        Placeholders are matched too, so that a secret that is spelled like a part of one does not split it.
        """
        present = sorted(self.terms_in(text), key=len, reverse=True)
        if in_own_file:
            present = [value for value in present if value not in self._private_only or looks_random(value)]
        patterns = [plain_pattern(value) if is_ordinary(value) else re.escape(value) for value in present]
        if not any(patterns):
            return []
        pattern = "|".join([PLACEHOLDER.pattern, *filter(None, patterns)])
        return [found.span() for found in re.finditer(pattern, text, re.MULTILINE)]

    def _placeholder_of_found(self, value: str) -> str:
        return self._terms.get(value) or self.placeholder(value)

    def _under_private_names(self, text: str) -> Iterator[Span]:
        for name, values in self._private_variables.items():
            for value in values if name in text else ():
                if value and not (is_number(value) and len(value) < _MIN_NUMBER_LENGTH):
                    pattern = rf"""\b{re.escape(name)}["']?(?: ?= ?|[:,] ?|[ \t]+)["']?({re.escape(value)})(?!\w)"""
                    yield from (found.span(1) for found in re.finditer(pattern, text))

    def mask_known(self, text: str) -> str:
        """Masks only URLs' credentials and known secrets, which is fast enough for files of any size."""
        spans = [*self._in_urls(text, in_code=False), *self._under_private_names(text)]
        return _replaced(text, [*spans, *self._known(text, _as_word)], self._placeholder_of_found)

    def mask(self, text: str) -> str:
        """Masks a message or a trial's output, including secrets that appear there for the first time."""
        spans = [*self._in_urls(text, in_code=False), *self._discovered(text, is_source=False)]
        spans += [*self._under_private_names(text), *self._known(text, _as_word)]
        return _replaced(text, spans, self._placeholder_of_found)

    def mask_file(self, text: str, is_source: bool) -> str:
        """Masks the user's own code or data. It masks less than `mask` does, since the file must still work."""
        spans = [*self._in_urls(text, in_code=True), *self._discovered(text, is_source)]
        spans += self._known(text, _as_whole_value, in_own_file=True)
        return _replaced(text, spans, self._placeholder_of_found)

    def mask_data(self, text: str) -> str:
        """Masks known secrets and private keys in a shipped file that is binary, or too large to be code."""
        spans = [*secret_spans.private_keys(text), *self._known(text, _as_whole_value, in_own_file=True)]
        return _replaced(text, spans, self._placeholder_of_found)

    def blank_out(self, text: str) -> str:
        """Overwrites known secrets with asterisks of the same length, so that a binary file's offsets stay valid."""
        spans = self._known(text, lambda _: "", in_own_file=True)
        # Match NAME=VALUE without a word boundary, since in a database the next record follows the value directly.
        for name, values in self._private_variables.items():
            for entry in (f"{name}={value}" for value in values):
                spans += [(each.start() + len(name) + 1, each.end()) for each in re.finditer(re.escape(entry), text)]
        return _replaced(text, spans, lambda value: "*" * len(value.encode(errors="surrogateescape")))

    def occur_in(self, text: str) -> bool:
        return bool(self._known(text, _as_word, in_own_file=True))

    def mask_error(self, error: FleetError) -> FleetError:
        return type(error)(self.mask(error.message), self.mask(error.hint), map(self.mask, error.last_lines))

    def cannot_reveal(self, text: str) -> bool:
        """Returns whether the text has a placeholder whose real value is unknown."""
        return bool(PLACEHOLDER.search(self.reveal(text)))

    def reveal(self, text: str) -> str:
        """Replaces known placeholders by their secrets, recursively, since one secret may contain another."""
        if isinstance(self._values.get(text), NumberText):
            return self._values[text]
        return PLACEHOLDER.sub(
            lambda found: self.reveal(self._values[found[0]]) if found[0] in self._values else found[0], text
        )


def _as_word(value: str) -> str:
    """Returns the pattern for a plain secret in output: a whole word or number, or "" if the secret is too short."""
    if is_number(value):
        return rf"(?<![\w.]){re.escape(value)}(?!\w|\.\d)" if len(value) >= _MIN_NUMBER_LENGTH else ""
    return rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])" if len(value) >= _MIN_WORD_LENGTH else ""


def _as_whole_value(value: str) -> str:
    """Returns the pattern for a plain secret in a file: a whole string literal or line, never a name in code."""
    if len(value) < _MIN_LENGTH_IN_FILES or value in _DEFAULT_PASSWORDS:
        return ""
    return rf"""(?<=["']){re.escape(value)}(?=["'])|^{re.escape(value)}$"""
