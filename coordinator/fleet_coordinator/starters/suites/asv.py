"""Reads asv.conf.json: the project that it builds, and the one environment of its matrix that a spec will have."""

import itertools
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.suites import read_asv_configuration

_Value = TypeVar("_Value")
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
_TABLES = ("req", "env", "env_nobuild")
_MOST_COMBINATIONS = 10_000


@dataclass(frozen=True)
class Entry:
    """One row of the matrix, with the value that was chosen for it. An empty version asks for any."""

    table: str
    name: str
    value: str
    other_values: tuple[str, ...]


class AsvConfiguration:
    def __init__(self, path: Path) -> None:
        self.path, self.title = path, os.path.relpath(path)
        self.values = read_asv_configuration(path)

    def _wrong(self, key: str, expected: str) -> InputError:
        return InputError(f"{self.title}: `{key}` should be {expected}", "mend it there, or remove it")

    def get(self, key: str, kind: type[_Value]) -> _Value:
        """Returns an empty value for a key that is absent or null."""
        value = self.values.get(key) or kind()
        if not isinstance(value, kind):
            raise self._wrong(key, _KINDS[kind])
        return value

    def texts(self, key: str) -> list[str]:
        values = self.values.get(key) or []
        values = values if isinstance(values, list) else [values]
        if not all(isinstance(each, str | None) for each in values):
            raise self._wrong(key, "a list of strings")
        return [each for each in values if each]

    @property
    def timeout_seconds(self) -> float | None:
        value = self.values.get("default_benchmark_timeout")
        if value is not None and not (type(value) in (int, float) and 0 < value < 1e6):
            raise self._wrong("default_benchmark_timeout", "a number of seconds")
        return value

    @property
    def source(self) -> Path | str | None:
        """The project's folder or git URL, or None if fleet cannot get it."""
        repo, inner = self.get("repo", str), self.get("repo_subdir", str).strip("/")
        if re.match(r"(git\+)?(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:", repo):
            url = repo if "://" not in repo or repo.startswith("git+") or repo.endswith(".git") else f"git+{repo}"
            return None if self.values.get("dvcs") == "hg" else url + (f"#subdirectory={inner}" if inner else "")
        folder = Path(os.path.normpath(self.path.parent / os.path.expanduser(repo) / inner))
        return folder if repo and os.path.isdir(folder) else None

    @property
    def uses_conda(self) -> bool:
        return self.get("environment_type", str) in ("conda", "mamba", "rattler")

    @property
    def python(self) -> str:
        """The listed version that is nearest to this Python's, or an empty string if fleet can run none of them."""
        versions = filter(None, (re.fullmatch(r"3\.([6-9]|\d\d)(\.\d+)?", each) for each in self.texts("pythons")))
        nearest = min(versions, key=lambda version: abs(int(version[1]) - sys.version_info.minor), default=None)
        return nearest[0] if nearest else ""

    def matrix(self, environment_type: str) -> list[Entry]:
        """Returns the first combination that `exclude` allows, preferring to have a package over doing without it."""
        rows = {key: self._choices(key[1], value) for key, value in self._flattened(self.get("matrix", dict))}
        fixed = {"environment_type": environment_type, "sys_platform": "linux", "python": self.python}
        combinations = (dict(zip(rows, each, strict=True)) for each in itertools.product(*rows.values()))
        allowed = (
            each
            for each in itertools.islice(combinations, _MOST_COMBINATIONS)
            if not self._is_excluded(each | {("req", name): value for name, value in fixed.items()})
        )
        chosen = next(allowed, {key: values[0] for key, values in rows.items()})
        return [
            Entry(*key, value, tuple(other for other in rows[key] if other and other != value))
            for key, value in chosen.items()
            if value is not None
        ]

    def _flattened(self, table: dict[str, Any]) -> Iterator[tuple[tuple[str, str], Any]]:
        """The older form of the matrix, and of a rule, has its packages at the top."""
        for key, value in table.items():
            if key in _TABLES and isinstance(value, dict):
                yield from (((key, name), each) for name, each in value.items())
            else:
                yield ("req", key), value

    def _choices(self, name: str, value: Any) -> list[str | None]:
        values = (value or [""]) if isinstance(value, list) else [value]
        if not all(each is None or type(each) in (str, int) for each in values):
            raise self._wrong(f"matrix.{name}", "a string in quotes, null, or a list of those")
        return [*(str(each) for each in values if each is not None), *([None] if None in values else [])]

    def _is_excluded(self, combination: dict[tuple[str, str], str | None]) -> bool:
        def matches(pattern: object, value: str | None) -> bool:
            return pattern is value if pattern is None or value is None else bool(re.fullmatch(str(pattern), value))

        rules = self.get("exclude", list)
        if not all(isinstance(rule, dict) for rule in rules):
            raise self._wrong("exclude", "a list of objects")
        try:
            return any(all(matches(each, combination.get(key)) for key, each in self._flattened(r)) for r in rules)
        except re.error:
            raise self._wrong("exclude", "made of regular expressions") from None
