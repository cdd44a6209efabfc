"""Tells whether the arguments of `fleet init` name a suite, or leave it to the project to have one."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments.folders import is_environment
from fleet_coordinator.spec.settings.suites import check_suite, find_suite
from fleet_coordinator.starters.needs import Side, is_project
from fleet_coordinator.starters.sides import has_ref, read_words, two_programs
from fleet_coordinator.starters.suites.asv import AsvConfiguration
from fleet_coordinator.starters.suites.finding import (
    FoundSuite,
    is_named_like_suite,
    project_around,
    suite_at,
    suite_in_file,
    suite_in_folder,
    suite_in_project,
)
from fleet_proto.errors import as_text

_ASV_CONFIGURATION = re.compile(r"(.*[-_.])?asv([-_.].*)?\.jsonc?")


def read_arguments(words: Sequence[str], folder: Path) -> tuple[FoundSuite | str | None, list[Side]]:
    """Returns what to run, which is a suite, a program's word or nothing, and the sides."""
    for place, word in enumerate(words):
        if as_text(word) != word:
            break
        others = [*words[:place], *words[place + 1 :]]
        if found := _in_file(word) or (None if place else _in_folder(word, others)):
            program, sides = read_words(others, folder, _home(found))
            if not program:
                return found, sides
            if not is_project(Path(word)):
                raise two_programs(word, program)
    program, sides = read_words(words, folder)
    return program or _unnamed(sides), sides


def _in_file(word: str) -> FoundSuite | None:
    if not _ASV_CONFIGURATION.fullmatch(os.path.basename(word)):
        return suite_in_file(word)
    if not os.path.isfile(word):
        raise InputError(f"{word} does not exist", "give the path of asv's configuration, or of the benchmarks' folder")
    return suite_at(Path(word))


def _in_folder(word: str, others: Sequence[str]) -> FoundSuite | None:
    """A project's folder could also be a side. It is none if two more follow, unless those are other projects."""
    path, here = Path(os.path.abspath(word)), Path.cwd()
    if not (word and os.path.isdir(word)) or is_environment(path) or any(each.endswith(".py") for each in others):
        return None
    project = project_around(path)
    if project == path or (project and path == here):
        has_peer = any(is_project(Path(each)) and Path(os.path.abspath(each)) not in (path, here) for each in others)
        if (len(others) < 2 or has_peer) and not is_named_like_suite(path):
            return None
    found, is_ref = suite_in_folder(path), has_ref(here, word)
    if found and is_ref:
        hint = f"write ./{word} for the folder, or refs/heads/{word} for a branch"
        raise InputError(f"`{word}` is both a folder of benchmarks and a git ref", hint)
    if not (found or is_ref or is_project(path) or path == here or any(map(is_project, path.glob("*/")))):
        check_suite(find_suite(word, path), None)
    return found


def _home(found: FoundSuite) -> Path | str | None:
    """Refs are those of the project that asv names, or else of the one around this folder or around the suite."""
    if found.asv_configuration and (source := AsvConfiguration(found.asv_configuration).source):
        return source
    return None if project_around(Path.cwd()) else project_around(found.suite.path)


def _unnamed(sides: Sequence[Side]) -> FoundSuite | None:
    """The last side is the newest, so its suite is preferred."""
    here = Path.cwd()
    built = (side.checkout.folders[0] for side in reversed(sides) if side.checkout)
    own = suite_in_folder(here) if is_named_like_suite(here) and project_around(here) else None
    roots = dict.fromkeys([*built, project_around(here) or here])
    return own or next(filter(None, map(suite_in_project, roots)), None)
