"""Sorts the arguments of `fleet init` into what to run and the sides to compare."""

import contextlib
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from fleet_coordinator import models
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.packages.projects.sdists import read_sdist
from fleet_coordinator.spec.environments.contents import Contents, contents_of
from fleet_coordinator.spec.environments.files import read_listing
from fleet_coordinator.spec.environments.folders import is_environment
from fleet_coordinator.spec.settings.projects import WORKING_TREE, Project
from fleet_coordinator.starters.environments import environment_in, is_named_like_environment, not_reproduced
from fleet_coordinator.starters.needs import (
    BUILD_FILES,
    EXTENSION_FILES,
    Checkout,
    Side,
    checkout_at,
    is_project,
    wheel_modules,
)
from fleet_proto.errors import FleetError, as_text
from fleet_proto.trees.git import LocalGit
from fleet_proto.trees.snapshots import is_in_repository
from fleet_proto.urls import local_path

_ARCHIVE = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|zip)$")
_REMOTE = re.compile(r"[\w+]+://|host:|(git\+)?[\w.-]+@[\w.-]+:")
_SIDES = "a git ref, `.`, a project's folder, a git URL, an sdist, a wheel, NAME==VERSION or an environment"


def is_model(word: str) -> bool:
    return word in models.CATALOGUE or bool(re.fullmatch(f"{models.HUB_PREFIX}.+", word))


def relative_path(folder: Path, text: str) -> str:
    if not Path(text).is_file():
        raise InputError(f"{text} does not exist", "give a file's path")
    return os.path.relpath(text, folder)


def read_words(words: Sequence[str], folder: Path, home: Path | str | None = None) -> tuple[str | None, list[Side]]:
    """Returns what to run, if a word says so, and the sides. Their paths start at `folder`, where the spec will be.

    `home` is the folder or URL of the project whose refs the words name, if that is not the one around this folder.
    """
    reader, programs, sides = _Reader(folder, home), list[str](), []
    for place, word in enumerate(words):
        if as_text(word) != word:
            raise InputError(f"the name {as_text(word)} is not UTF-8", "rename it")
        # A branch may have a model's name. The first word is then the model, and a later one the branch.
        if not (is_model(word) and place == 0) and (side := reader.side(word, has_program=bool(programs))):
            sides.append(side)
        elif is_model(word) or Path(word).is_file() or re.search(r"\.py(:|$)", word):
            programs.append(word)
        else:
            raise reader.unknown(word, may_be_model=place == 0)
    if programs[1:]:
        raise two_programs(*programs[:2])
    return next(iter(programs), None), sides


def two_programs(first: str, second: str) -> InputError:
    hint = f"give one script, suite or model, and each side as {_SIDES}"
    return InputError(f"`{first}` and `{second}` would both be what to run", hint)


def has_ref(project: Path, ref: str) -> bool:
    with contextlib.suppress(FleetError):
        local = LocalGit(project, os.environ)
        return is_in_repository(local) and bool(local.git.find(ref))
    return False


def source_side(home: Path | str, folder: Path, ref: str = "") -> Side:
    """Returns the side that builds a project's folder or URL, for a spec in `folder`."""
    return _Reader(folder, home).source(home, ref)


class _Reader:
    def __init__(self, folder: Path, home: Path | str | None) -> None:
        self._folder = folder
        self._here = LocalGit(home if isinstance(home, Path) else Path.cwd(), os.environ)
        self._url = home if isinstance(home, str) else ""

    def source(self, home: Path | str, ref: str) -> Side:
        if isinstance(home, Path):
            return self._folder_side(home, ref or "working-tree", ref)
        side = self._remote(home)
        return replace(side, version=ref, settings=side.settings | {"ref": ref}) if ref else side

    @cached_property
    def _has_refs(self) -> bool:
        """Most words need no git, so a git that is missing or fails is reported only for an unknown word."""
        with contextlib.suppress(FleetError):
            return is_in_repository(self._here)
        return False

    def side(self, word: str, has_program: bool) -> Side | None:
        if side := self._wheel(word) or self._requirement(word):
            return side
        if word.startswith("host:") and not _ARCHIVE.search(word):
            return self._on_host(word)
        if _REMOTE.match(word):
            return self._remote(word)
        if word and os.path.normpath(word) == WORKING_TREE:
            return self._folder_side(self._own_project(), "working-tree")
        path = Path(word)
        if self._url and word and not (path.exists() or _ARCHIVE.search(word) or word.endswith(".py")):
            return self.source(self._url, word)
        if self._has_refs and self._here.git.find(word):
            # A folder such as docs/ is no side and nothing to run, so it leaves no doubt.
            if path.is_file() or is_project(path) or is_environment(path):
                kind, full = "file" if path.is_file() else "folder", self._unmistakable(word)
                raise InputError(
                    f"`{word}` is both a {kind} and a git ref", f"write ./{word} for the {kind}, or {full} for the ref"
                )
            return self._folder_side(self._own_project(), word, word)
        if word and is_environment(path) and not is_project(path):
            return self._environment(word, contents_of([read_listing(path)])[0])
        if word and path.is_dir():
            _check_project(path, word)
            return self._folder_side(path, path.resolve().name)
        if _ARCHIVE.search(word):
            return self._sdist(word)
        contents = environment_in(path, has_program) if path.is_file() else None
        return self._environment(word, contents) if contents else None

    def _environment(self, word: str, contents: Contents) -> Side:
        path, location = Path(os.path.abspath(word)), os.path.relpath(word, self._folder)
        if as_text(location) != location:
            raise InputError(f"the name {as_text(location)} is not UTF-8", "rename it")
        label = (path.name if path.is_dir() else path.stem).lstrip(".")
        # A folder is measured as it is, so nothing of it is lost.
        notes = () if path.is_dir() else tuple(not_reproduced(contents, word))
        return Side("", label, {"environment": location}, contents=contents, notes=notes)

    def _on_host(self, word: str) -> Side:
        if is_named_like_environment(word):
            note = f"{word} is taken for an environment; if it is a project, write `project` in place of `environment`"
            return Side("", re.split("[:/]", word.rstrip("/"))[-1].lstrip("."), {"environment": word}, notes=(note,))
        note = f"{word} is taken for a project; if it is an environment, write `environment` in place of `project`"
        return replace(self._remote(word), notes=(note,))

    def unknown(self, word: str, may_be_model: bool) -> FleetError:
        git = self._here.git
        listed = git.lines("for-each-ref", "--format=%(refname:short)") if self._has_refs else []
        close = get_close_matches(word, {*listed, *(name.removeprefix("origin/") for name in listed)}, n=1)
        if may_be_model and not close:
            near = get_close_matches(word, [path.name for path in Path().glob("[!.]*")], n=1, cutoff=0.7)
            hint = f"did you mean `{as_text(near[0])}`?" if near else suggest(word, models.CATALOGUE, "models")
            return InputError(f"`{word}` is not a file, model, git ref, wheel or NAME==VERSION", hint)
        if word.startswith(("./", "../", "/")):
            return InputError(f"{word} does not exist", f"a side is {_SIDES}")
        if not is_in_repository(self._here):
            return InputError(
                f"`{word}` is no file, and {git.name} is not in git, so it has no refs",
                "run this in the project's checkout, or give a git URL with @REF, a wheel or NAME==VERSION",
            )
        hint = f"a side is {_SIDES}"
        try:
            git.resolve(word)
        except FleetError as error:
            if git.is_shallow:
                return error
            hint = f"did you mean `{close[0]}`?" if close else f"{error.hint}; {hint}"
        return InputError(f"unknown ref: {git.name} has no commit, branch, tag or file `{word}`", hint)

    def _unmistakable(self, ref: str) -> str:
        git = self._here.git
        return git.line_if_any("rev-parse", "--verify", "--quiet", "--symbolic-full-name", ref) or git.find(ref)[:12]

    def _own_project(self) -> Path:
        """Returns the current folder, or the nearest project above it in the same repository."""
        here = self._here.folder
        depth = self._here.git.line_if_any("rev-parse", "--show-cdup").count("..") if self._has_refs else 0
        found = next(filter(is_project, (here, *here.parents[:depth])), here)
        _check_project(found, as_text(str(here)))
        return found

    def _folder_side(self, path: Path, label: str, ref: str = "") -> Side:
        location, checkout = os.path.relpath(path, self._folder), checkout_at(path.resolve())
        if as_text(location) != location:
            raise InputError(f"the name {as_text(location)} is not UTF-8", "rename it")
        return _built(checkout.name or path.resolve().name, label, location, ref, checkout)

    def _wheel(self, word: str) -> Side | None:
        name = unquote(re.split("[?#]", word)[0]).rpartition("/")[2]
        if not name.endswith(".whl"):
            return None
        try:
            project, version, *_ = parse_wheel_filename(name)
        except InvalidWheelFilename:
            raise InputError(f"{name} is not a wheel's name", "keep the name that its build gave it") from None
        if re.match(r"https?://|host:", word):
            return Side(project, str(version), {"wheel": word})
        return Side(project, str(version), {"wheel": relative_path(self._folder, word)}, wheel_modules(Path(word)))

    def _requirement(self, word: str) -> Side | None:
        try:
            requirement = Requirement(word)
        except InvalidRequirement:
            return None
        name = canonicalize_name(requirement.name)
        # HEAD@{1} and git@server:path have the form NAME @ URL too.
        if "://" in (requirement.url or ""):
            return replace(self._remote(requirement.url or ""), project=name)
        pinned = "".join(each.version for each in requirement.specifier)
        return Side(name, pinned, {"requirements": [word]}) if pinned else None

    def _sdist(self, word: str) -> Side:
        location, (name, version) = relative_path(self._folder, word), _archive_name(word)
        snapshot = read_sdist(Path(word), word, "")
        blobs = {os.fsdecode(entry.path): entry.blob for entry in snapshot.tree.entries}
        build_files = blobs.keys() & {*BUILD_FILES, *EXTENSION_FILES}
        texts = dict(snapshot.contents.read(blobs[file] for file in build_files))
        with tempfile.TemporaryDirectory(prefix="fleet-sdist-") as copy:
            # The build files, and the names of the Python files, are enough to tell the modules.
            for file in (file for file in blobs if file in build_files or file.endswith(".py")):
                Path(copy, file).parent.mkdir(parents=True, exist_ok=True)
                Path(copy, file).write_bytes(texts.get(blobs[file], b""))
            if not is_project(Path(copy)):
                raise InputError(f"{word} has no pyproject.toml and no setup.py", "give a project's sdist")
            checkout = checkout_at(Path(copy))
            side = _built(checkout.name or name, version or name, location)
            return replace(side, modules=checkout.modules())

    def _remote(self, word: str) -> Side:
        """Nothing is fetched, so the project's name is a guess unless the URL leads to this machine."""
        try:
            project = Project.parse(word)
        except ValueError:
            raise InputError(f"fleet cannot build {word}", f"a side is {_SIDES}") from None
        last = unquote(re.split(r"[/:]", (project.subdirectory or project.location.partition("?")[0]).rstrip("/"))[-1])
        name, version = _archive_name(last) if project.kind == "sdist" else (last.removesuffix(".git"), "")
        own = Path(local_path(project.location) or project.location, project.subdirectory)
        checkout = checkout_at(own) if own.is_absolute() and is_project(own) else None
        known = project.name or (checkout.name if checkout else "")
        return _built(
            known or name, project.ref or version or name, project.origin + project.extras, project.ref, checkout
        )


def _built(name: str, label: str, location: str, ref: str = "", checkout: Checkout | None = None) -> Side:
    settings = {"project": location} | ({"ref": ref} if ref else {})
    return Side(canonicalize_name(name), as_text(label), settings, checkout=checkout)


def _archive_name(path: str) -> tuple[str, str]:
    """Returns the project and the version in an sdist's file name. The version may be empty."""
    stem = _ARCHIVE.sub("", os.path.basename(path))
    found = re.fullmatch(r"(.+)-(\d[^-]*)", stem)
    return (found[1], found[2]) if found else (stem, "")


def _check_project(folder: Path, title: str) -> None:
    if not is_project(folder):
        inner = next(filter(is_project, sorted(folder.glob("*/"))), None)
        hint = "run this in the project's folder, or write a spec that has a `build.command`"
        if re.search("bench|test", folder.name):
            hint = f"if it is a suite, make it the first word; or else {hint}"
        if inner:
            hint = f"{as_text(os.path.relpath(inner))} has one: run this there, or give that folder as a side"
        raise InputError(f"{title} has no pyproject.toml and no setup.py, so there is no project to build", hint)
