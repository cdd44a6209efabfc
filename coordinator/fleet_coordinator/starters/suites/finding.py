"""Finds the suite that a file is, or that a folder or a project holds."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.settings.suites import (
    Suite,
    asv_benchmark_folder,
    asv_configuration_at,
    find_suite,
    has_benchmarks,
    python_files,
)
from fleet_coordinator.starters.needs import checkout_at, is_project
from fleet_coordinator.starters.scripts import Source
from fleet_coordinator.wording.names import listed

_BENCHMARKS = re.compile(r"bench|^perf(ormance|s)?($|[-_])|^asv", re.IGNORECASE)
_TESTS = re.compile(r"tests?|testing")


@dataclass(frozen=True)
class FoundSuite:
    # What the spec's `suite` names, as an absolute path. For asv, that may be its configuration.
    named: Path
    suite: Suite
    framework: str
    asv_configuration: Path | None = None
    select: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def project_around(path: Path) -> Path | None:
    """A pyproject.toml that only configures tools makes no project. The search ends at a repository's top."""
    for folder in (path, *path.parents):
        if (folder / "setup.py").is_file() or (is_project(folder) and checkout_at(folder).name):
            return folder
        if (folder / ".git").exists():
            break
    return None


def suite_at(path: Path) -> FoundSuite | None:
    path = Path(os.path.abspath(path))
    suite = find_suite(os.path.relpath(path), path)
    if not suite.frameworks:
        return None
    framework = suite.frameworks[0]
    if framework == "asv" and not any(has_benchmarks(file, "asv") for file in python_files(suite.path)):
        raise InputError(f"{suite.text} has no benchmarks for asv", "asv's functions are named as `time_NAME`")
    configuration = asv_configuration_at(path) or (_configuration_above(path) if framework == "asv" else None)
    mixed = [
        f'{suite.text} is run with {framework}; for its {other} benchmarks, set framework = "{other}"'
        for other in suite.frameworks[1:]
    ]
    return FoundSuite(path, suite, framework, configuration, notes=tuple(mixed))


def _configuration_above(path: Path) -> Path | None:
    for configuration in filter(None, map(asv_configuration_at, path.parents)):
        # A suite that is named by its own path does not depend on a configuration that cannot be read.
        with contextlib.suppress(InputError):
            if path.is_relative_to(asv_benchmark_folder(configuration)):
                return configuration
    return None


def suite_in_file(word: str) -> FoundSuite | None:
    """The word may go on to name one benchmark, as FILE:FUNCTION or as pytest's FILE::CLASS::FUNCTION."""
    parts = re.fullmatch(r"(.*?\.py)(?::+(.+))?", word)
    if not parts or not os.path.isfile(parts[1]) or Path(parts[1]).name == "conftest.py":
        return None
    source, name = Source(Path(parts[1])), parts[2]
    if not source.required_runner() or (name and name.isidentifier() and "::" not in word and not source.is_test(name)):
        return None
    found = suite_at(source.path)
    if not (found and name):
        return found
    before, parameters = ("*::", "[[]*") if found.framework == "pytest" else ("*.", "(*")
    exact = before + glob.escape(name)
    return replace(found, select=(exact,) if name.endswith(("]", ")")) else (exact, exact + parameters))


def _folders_in(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [each for each in sorted(folder.glob("[!.]*/")) if pattern.search(each.name)]


def _suites_in(root: Path) -> Iterator[FoundSuite]:
    """Looks only where projects keep benchmarks, since a function such as `time_left` could be anywhere."""
    inner = [each for each in sorted([*root.glob("[!.]*/"), *root.glob("src/*/")]) if (each / "__init__.py").is_file()]
    tests = [each for top in (root, *inner) for each in sorted(top.glob("test*/")) if _TESTS.fullmatch(each.name)]
    named = [each for folder in (root, *tests, *inner) for each in _folders_in(folder, _BENCHMARKS)]
    nested = [each for folder in named for each in sorted(folder.glob("*/"))]
    configurations = [*filter(None, map(asv_configuration_at, (root, *named, *nested)))]
    yield from filter(None, map(suite_at, [*configurations, *named]))
    for place in (*tests, *sorted([*root.glob("test_*.py"), *root.glob("bench*.py")])):
        files = [file for file in python_files(place) if has_benchmarks(file, "pytest")]
        if any(file.name == "conftest.py" for file in files):
            files = [place]
        if files and (found := suite_at(Path(os.path.commonpath(files)))):
            yield replace(found, framework="pytest", notes=())


def suite_in_project(root: Path) -> FoundSuite | None:
    """Returns the likeliest of a project's suites, with a note that names any others."""
    found: list[FoundSuite] = []
    for each in _suites_in(root):
        paths = [other.suite.path for other in found]
        if not any(path.is_relative_to(each.suite.path) or each.suite.path.is_relative_to(path) for path in paths):
            found.append(each)
    if not found:
        return None
    others = [each.suite.text for each in found[1:]]
    note = f"the suite in {found[0].suite.text} was taken; to run something else, name it as the first word"
    note += f", such as {listed(others)}" if others else ""
    return replace(found[0], notes=(note, *found[0].notes))


def suite_in_folder(folder: Path) -> FoundSuite | None:
    """A project's folder, a repository's, or one that holds projects is searched. Any other is the suite itself."""
    folder = Path(os.path.abspath(folder))
    if project_around(folder) == folder or (folder / ".git").exists() or any(map(is_project, folder.glob("*/"))):
        return suite_in_project(folder) or (suite_at(folder) if is_named_like_suite(folder) else None)
    return suite_at(folder)


def is_named_like_suite(folder: Path) -> bool:
    """A project of its own, such as pytest-benchmark, is no suite by its name alone."""
    is_outermost = project_around(folder) == folder and not project_around(folder.parent)
    return bool(_BENCHMARKS.search(folder.name)) and not is_outermost
