"""The filters of `fleet runs`. A run matches if one of its cells passes all the filters on cells."""

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from fleet_coordinator.errors import InputError, suggest

VERDICTS = ("slower", "faster", "larger", "smaller", "same", "inconclusive")
STATUSES = ("running", "complete", "partial", "interrupted")
_SECONDS_PER_UNIT = {"m": 60, "h": 3600, "d": 86400, "w": 604800}


def _fits(text: str, patterns: Sequence[str]) -> bool:
    """Tells whether the text matches any shell pattern, ignoring case. With no patterns, every text matches."""
    return not patterns or any(text == each or fnmatchcase(text.lower(), each.lower()) for each in patterns)


@dataclass(frozen=True)
class _NameAndVersions:
    name: str
    versions: SpecifierSet

    @classmethod
    def parse(cls, text: str, option: str) -> "_NameAndVersions":
        name, versions = re.fullmatch(r"\s*([^<>=!~\s]*)(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
        if option == "package":
            name = re.sub(r"[-_.]+", "-", name.lower())
        else:
            name = re.sub(r"^lib(?=[^*])|(-[0-9a-f]{8})?\.so\b.*", "", name.lower())
        with contextlib.suppress(InvalidSpecifier):
            if name:
                return cls(name, SpecifierSet(re.sub(r"^\s*=?\s*(?=\d)", "==", versions)))
        raise InputError(
            f"--{option}: `{text}` is not a name with optional versions", 'write it as "torch" or "torch>=2.2,<2.4"'
        )

    def is_among(self, found: Sequence[Sequence[str]]) -> bool:
        return any(_fits(name, [self.name]) and self._admits(version) for name, version in found)

    def _admits(self, version: str) -> bool:
        try:
            return not self.versions or self.versions.contains(Version(version), prereleases=True)
        except InvalidVersion:
            return False


def _parse_time(text: str, option: str) -> float:
    """Parses "7d" or an ISO date, local unless it names a zone. For `until`, a bare date means the end of that day."""
    if ago := re.fullmatch(r"(\d{1,6}) ?([mhdw])", text.strip()):
        return time.time() - int(ago[1]) * _SECONDS_PER_UNIT[ago[2]]
    try:
        moment = datetime.fromisoformat(text.strip())
        return (moment + timedelta(days=1 if option == "until" and len(text.strip()) <= 10 else 0)).timestamp()
    except (ValueError, OverflowError):
        raise InputError(
            f"--{option}: `{text}` is not a date", "write it as 2026-03-01, 2026-03-01T14:30 or 7d"
        ) from None


@dataclass(frozen=True)
class Query:
    """A run must match any one value of each field, except that it needs all of the `packages` and `libraries`."""

    names: Sequence[str] = ()
    hosts: Sequence[str] = ()
    architectures: Sequence[str] = ()
    models: Sequence[str] = ()
    packages: Sequence[str] = ()
    libraries: Sequence[str] = ()
    verdicts: Sequence[str] = ()
    statuses: Sequence[str] = ()
    since: str | None = None
    until: str | None = None

    def __post_init__(self) -> None:
        for noun, given, known in (("verdict", self.verdicts, VERDICTS), ("status", self.statuses, STATUSES)):
            for word in (word for word in given if word not in known):
                raise InputError(f"unknown {noun} `{word}`", suggest(word, known, "choices"))
        _ = self.span, self._required, self._architectures  # Parse now, so that bad input fails early.

    @cached_property
    def span(self) -> tuple[float, float]:
        since = -1.0 if self.since is None else _parse_time(self.since, "since")
        return since, float("inf") if self.until is None else _parse_time(self.until, "until")

    @cached_property
    def _required(self) -> list[tuple[str, _NameAndVersions]]:
        packages = [("packages", _NameAndVersions.parse(text, "package")) for text in self.packages]
        return packages + [("libraries", _NameAndVersions.parse(text, "library")) for text in self.libraries]

    @cached_property
    def _architectures(self) -> list[str]:
        if not self.architectures:
            return []
        from fleet_coordinator.spec.settings.keys import ARCHITECTURES, canonical_arch

        for name in (name for name in self.architectures if canonical_arch(name) not in ARCHITECTURES):
            raise InputError(f"unknown architecture `{name}`", suggest(name, ARCHITECTURES, "architectures"))
        return [canonical_arch(name) for name in self.architectures]

    @property
    def needs_terms(self) -> bool:
        return bool(self.hosts or self.architectures or self.models or self._required or self.verdicts)

    def fits_heading(self, name: str, status: str) -> bool:
        return _fits(name, self.names) and _fits(status, self.statuses)

    def fits_terms(self, terms: dict[str, Any]) -> bool:
        def fits(cell: dict[str, Any]) -> bool:
            fields = ("host", self.hosts), ("arch", self._architectures), ("model", self.models)
            return all(_fits(cell.get(key, ""), patterns) for key, patterns in fields) and all(
                wanted.is_among(cell.get(kind, ())) for kind, wanted in self._required
            )

        has_verdict = not self.verdicts or not set(self.verdicts).isdisjoint(terms["verdicts"])
        return has_verdict and any(map(fits, terms["cells"]))
