"""Secrets, and the placeholders that stand for them in all that is stored or shown."""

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
from fleet_proto.privacy import secret_places
from fleet_proto.privacy.secret_names import is_number, is_ordinary, is_secret, is_words, looks_random
from fleet_proto.privacy.secret_places import PLACEHOLDER, Place
from fleet_proto.values import NumberText

# Searching free text for anything shorter would blank out ordinary words and figures.
_SHORTEST_WORD, _SHORTEST_NUMBER, _SHORTEST_IN_FILES = 4, 6, 8
# Passwords of test databases, which code uses as keys and names too.
_USUAL_DEFAULTS = ("password", "postgres")
# A log or a table may have a signed URL on every line. Past this many, each is masked only where it stands.
_MOST_SOUGHT = 2000


def _replaced(text: str, places: Iterable[Place], change: Callable[[str], str]) -> str:
    """Of places that overlap, the one that starts first counts."""
    parts, done = [], 0
    for start, end in sorted(places, key=lambda place: (place[0], -place[1])):
        if start >= done:
            parts += [text[done:start], change(text[start:end])]
            done = end
    return "".join([*parts, text[done:]])


def _encodings(value: str) -> list[str]:
    """How programs commonly print a value that is not safe as it stands."""
    data = value.encode("utf-8", "replace")
    return [quote(data, safe=""), json.dumps(value)[1:-1], repr(value)[1:-1], base64.b64encode(data).decode()]


class Secrets:
    """Remembers the secrets that it has seen, so as to find them again in logs, messages and files."""

    def __init__(self, salt: str) -> None:
        self.salt = salt
        # From a placeholder to what `reveal` puts in its place.
        self._values: dict[str, str] = {}
        # From each text that is searched for to its placeholder.
        self._sought: dict[str, str] = {}
        # From a variable's name to the values that are masked where they follow that name.
        self._private_variables: dict[str, set[str]] = {}
        # Sought in output because a private variable holds them, though nothing says that they are credentials.
        self._merely_private: set[str] = set()

    @property
    def sought(self) -> dict[str, str]:
        return dict(self._sought)

    def sought_within(self, text: str) -> dict[str, str]:
        """The part of `sought` for the secrets that occur in the text, with their encodings."""
        placeholders = {self._sought[value] for value in self.sought_in(text)}
        return {value: placeholder for value, placeholder in self._sought.items() if placeholder in placeholders}

    def adopt(self, sought: Mapping[str, str]) -> None:
        """Also masks what another instance seeks, with that one's placeholders."""
        self._sought.update(sought)

    def placeholder(self, value: str) -> str:
        """Equal values get equal placeholders. Unlike `hide`, this starts no search for the value in other text."""
        if not value or PLACEHOLDER.fullmatch(value):
            return value
        kind = "\0number\0" if isinstance(value, NumberText) else ""
        digest = hashlib.sha256((self.salt + kind + value).encode("utf-8", "replace")).hexdigest()
        placeholder = f"<secret:{digest[:12]}>"
        self._values[placeholder] = value
        return placeholder

    def hide(self, value: str) -> str:
        """The placeholder for a secret, which is masked from now on wherever it turns up."""
        placeholder = self.placeholder(value)
        self._merely_private.discard(value)
        if placeholder != value and value not in self._sought:
            self._sought[value] = placeholder
            for encoded in _encodings(value) if len(value) >= _SHORTEST_IN_FILES else ():
                self._sought.setdefault(encoded, placeholder)
            # Of "Bearer X", or of a webhook's address, a program may print only the part that matters.
            for part in re.findall(r"[\w-]{12,}", value):
                if not is_words(part):
                    self._sought.setdefault(part, placeholder)
            # A key of several lines may be printed line by line.
            for line in map(str.strip, value.splitlines()) if "\n" in value else ():
                if not (is_ordinary(line) or line.startswith("-----")):
                    self.hide(line)
        return placeholder

    def _learn(self, value: str, is_worth_seeking: bool) -> None:
        if is_worth_seeking and len(self._sought) < _MOST_SOUGHT:
            self.hide(value)
        else:
            self.placeholder(value)

    def keep_private(self, name: str, value: str, everywhere: bool) -> None:
        """Masks a variable's value in output: after the variable's name, or else wherever it turns up."""
        self._private_variables.setdefault(name, set()).add(value)
        if everywhere and value not in self._sought:
            self.hide(value)
            self._merely_private.add(value)

    def is_private(self, name: str, value: str) -> bool:
        return value in self._private_variables.get(name, ())

    def knows(self, value: str) -> bool:
        return value in self._sought

    def sought_in(self, text: str) -> list[str]:
        """The secrets that occur in the text."""
        return [value for value in self._sought if value in text]

    def mask_urls(self, text: str) -> str:
        return _replaced(text, self._in_urls(text, in_code=False), self.placeholder)

    def _in_urls(self, text: str, in_code: bool) -> list[Place]:
        places = []
        for kind, (start, end) in secret_places.in_urls(text, in_code) if "://" in text else ():
            part = text[start:end]
            places.append((start, end))
            if kind == "login":
                inner = [secret_places.escaped_login(part), part.partition(":")[2]]
                inner += [secret_places.escaped_login(inner[1]), unquote(inner[1]), unquote(part)]
            else:
                inner = secret_places.query_secrets(part, in_code) if kind == "query" else []
                inner += [unquote(value) for value in inner]
            for value in (part, *inner):
                # In `user:pass@`, as examples write it, the word `pass` is nothing to search a log for.
                self._learn(value, is_worth_seeking=len(value) >= _SHORTEST_NUMBER)
        return places

    def mask_setting(self, text: str) -> str:
        """For one value of a spec. `reveal` gives it back exactly."""
        places = [*self._in_urls(text, in_code=False), *self._named(text, is_source=False)]
        return _replaced(text, [*places, *self._known(text, _as_whole_value)], self.placeholder)

    def mask_shell(self, text: str) -> str:
        """Also hides what a shell line gives to a secret variable or option."""

        def hide_word(word: str) -> str:
            with contextlib.suppress(ValueError):
                self.hide("".join(shlex.split(word)).replace("\\$", "$"))
            return self.hide(word)

        urls = [(start, end) for _, (start, end) in secret_places.in_urls(text)]
        words = (place for place in secret_places.in_shell(text) if not any(a <= place[0] < b for a, b in urls))
        return self.mask_setting(_replaced(text, words, hide_word))

    def mask_words(self, words: Sequence[str]) -> list[str]:
        """For a command that is given as a list, where an option and its value are two items."""
        line = " ".join(map(shlex.quote, words))
        marked = {line[start:end] for start, end in secret_places.in_shell(line)}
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

    def _named(self, text: str, is_source: bool) -> list[Place]:
        """Also learns what it finds, unless that is an ordinary word, which is a secret only in that place."""
        places = [*secret_places.by_form(text), *secret_places.in_text(text, is_source, self.knows)]
        for value in (text[start:end] for start, end in places):
            self._learn(value, is_worth_seeking=not is_ordinary(value))
        return places

    def _known(self, text: str, pattern_for_ordinary: Callable[[str], str], in_own_file: bool = False) -> list[Place]:
        """Where learnt secrets stand. One that is an ordinary word or number counts only where its pattern matches.

        Placeholders are stepped over, since a secret may be spelled like a part of one.
        """
        present = sorted(self.sought_in(text), key=len, reverse=True)
        if in_own_file:
            present = [value for value in present if value not in self._merely_private or looks_random(value)]
        patterns = [pattern_for_ordinary(value) if is_ordinary(value) else re.escape(value) for value in present]
        if not any(patterns):
            return []
        pattern = "|".join([PLACEHOLDER.pattern, *filter(None, patterns)])
        return [found.span() for found in re.finditer(pattern, text, re.MULTILINE)]

    def _placeholder_of_found(self, value: str) -> str:
        return self._sought.get(value) or self.placeholder(value)

    def _under_private_names(self, text: str) -> Iterator[Place]:
        for name, values in self._private_variables.items():
            for value in values if name in text else ():
                if value and not (is_number(value) and len(value) < _SHORTEST_NUMBER):
                    pattern = rf"""\b{re.escape(name)}["']?(?: ?= ?|[:,] ?|[ \t]+)["']?({re.escape(value)})(?!\w)"""
                    yield from (found.span(1) for found in re.finditer(pattern, text))

    def mask_known(self, text: str) -> str:
        """Only URLs and what has been learnt, which is quick enough for files of any size."""
        places = [*self._in_urls(text, in_code=False), *self._under_private_names(text)]
        return _replaced(text, [*places, *self._known(text, _as_word)], self._placeholder_of_found)

    def mask(self, text: str) -> str:
        """For messages and a trial's output, which may also show secrets that nobody has named."""
        places = [*self._in_urls(text, in_code=False), *self._named(text, is_source=False)]
        places += [*self._under_private_names(text), *self._known(text, _as_word)]
        return _replaced(text, places, self._placeholder_of_found)

    def mask_file(self, text: str, is_source: bool) -> str:
        """For the user's own code and data, which must go on working."""
        places = [*self._in_urls(text, in_code=True), *self._named(text, is_source)]
        places += self._known(text, _as_whole_value, in_own_file=True)
        return _replaced(text, places, self._placeholder_of_found)

    def mask_data(self, text: str) -> str:
        """For a shipped file that is no text, or too large to be code or settings."""
        places = [*secret_places.private_keys(text), *self._known(text, _as_whole_value, in_own_file=True)]
        return _replaced(text, places, self._placeholder_of_found)

    def blank_out(self, text: str) -> str:
        """For a binary file that survives a change only if nothing in it moves."""
        places = self._known(text, lambda _: "", in_own_file=True)
        # In a database, the next record follows a value without a gap.
        for name, values in self._private_variables.items():
            for entry in (f"{name}={value}" for value in values):
                places += [(each.start() + len(name) + 1, each.end()) for each in re.finditer(re.escape(entry), text)]
        return _replaced(text, places, lambda value: "*" * len(value.encode(errors="surrogateescape")))

    def are_in(self, text: str) -> bool:
        return bool(self._known(text, _as_word, in_own_file=True))

    def mask_error(self, error: FleetError) -> FleetError:
        return type(error)(self.mask(error.message), self.mask(error.hint), map(self.mask, error.last_lines))

    def unknown_in(self, text: str) -> bool:
        """Whether a placeholder stands there that `reveal` could not fill."""
        return bool(PLACEHOLDER.search(self.reveal(text)))

    def reveal(self, text: str) -> str:
        """Put back the secrets whose placeholders are known. One secret may hold the placeholder of another."""
        if isinstance(self._values.get(text), NumberText):
            return self._values[text]
        return PLACEHOLDER.sub(
            lambda found: self.reveal(self._values[found[0]]) if found[0] in self._values else found[0], text
        )


def _as_word(value: str) -> str:
    """In output, an ordinary secret counts as a whole word, and never as a part of a figure."""
    if is_number(value):
        return rf"(?<![\w.]){re.escape(value)}(?!\w|\.\d)" if len(value) >= _SHORTEST_NUMBER else ""
    return rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])" if len(value) >= _SHORTEST_WORD else ""


def _as_whole_value(value: str) -> str:
    """In a file, an ordinary secret counts as all of a string or of a line, and never as a name or a number in code."""
    if len(value) < _SHORTEST_IN_FILES or value in _USUAL_DEFAULTS:
        return ""
    return rf"""(?<=["']){re.escape(value)}(?=["'])|^{re.escape(value)}$"""
