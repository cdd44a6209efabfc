"""Reads poetry.lock, and chooses the dependencies that `poetry install` would install.

From version 2.1, each package has its groups and its markers. Older locks have markers only on the edges between
packages, and leave the project's own edges to its pyproject.toml.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.spec.environments import locks
from fleet_coordinator.spec.environments.listing import Listing, LockedFile, PipEntry, Platform
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries, release
from fleet_coordinator.spec.environments.platforms import holds, python_of
from fleet_coordinator.spec.environments.poetry_ranges import allows, alternatives
from fleet_coordinator.spec.environments.structured import shaped
from fleet_coordinator.wording.names import listed


class _Need(msgspec.Struct):
    version: str = "*"
    markers: str = ""
    python: str = "*"
    platform: str = ""
    optional: bool = False
    extras: list[str] = []


_Needs = dict[str, str | _Need | list[_Need]]
_Edge = tuple[str, _Need]


class _File(msgspec.Struct):
    file: str
    hash: str = ""


class _Source(msgspec.Struct):
    type: str = ""
    url: str = ""
    reference: str = ""
    resolved_reference: str = ""
    subdirectory: str = ""


class _Package(msgspec.Struct, rename="kebab"):
    name: str
    version: str
    optional: bool = False
    python_versions: str = "*"
    groups: list[str] | None = None
    markers: str | dict[str, str] = ""
    files: list[_File] = []
    dependencies: _Needs = {}
    extras: dict[str, list[str]] = {}
    source: _Source = msgspec.field(default_factory=_Source)


class _Metadata(msgspec.Struct, rename="kebab"):
    lock_version: str = "1.0"
    python_versions: str = "*"
    files: dict[str, list[_File]] = {}


class _Lock(msgspec.Struct):
    metadata: _Metadata
    package: list[_Package] = []


def read_poetry_lock(file: Pasted, document: dict[str, Any]) -> Listing:
    if "metadata" not in document:
        raise file.error(0, "it ends before its [metadata], so it is cut short", "copy the whole file again")
    lock = shaped(file, 0, document, _Lock, "Poetry", locks.package_lines(file))
    if lock.metadata.lock_version.partition(".")[0] not in ("1", "2"):
        cause = f"fleet cannot read version {lock.metadata.lock_version} of poetry.lock"
        raise file.error(0, cause, "give the output of `pip freeze`")
    graph, pythons = _Graph(file, lock), alternatives(lock.metadata.python_versions)
    return locks.lock_listing(file, "poetry.lock", "" if pythons[1:] else pythons[0], graph.notes, graph.select)


def _edges(needs: _Needs) -> Iterator[_Edge]:
    for name, value in needs.items():
        for need in value if isinstance(value, list) else [value]:
            yield canonicalize_name(name), _Need(need) if isinstance(need, str) else need


def _own_edges(file: Pasted, pyproject: dict[str, Any], skipped: set[str]) -> list[_Edge]:
    """Returns what the project itself asks for, outside the groups that are skipped."""
    poetry = locks.table_at(pyproject, "tool", "poetry")
    tables = [locks.table_at(poetry, "dependencies"), locks.table_at(poetry, "dev-dependencies")]
    tables += [
        locks.table_at(poetry, "group", name, "dependencies")
        for name in locks.table_at(poetry, "group").keys() - skipped
    ]
    edges = [edge for table in tables for edge in _edges(shaped(file, 0, table, _Needs, "Poetry"))]
    texts = locks.table_at(pyproject, "project").get("dependencies")
    for text in texts if isinstance(texts, list) else ():
        with contextlib.suppress(InvalidRequirement):
            each = Requirement(str(text))
            need = _Need(str(each.specifier), str(each.marker or ""), extras=sorted(each.extras))
            edges.append((canonicalize_name(each.name), need))
    return [(name, need) for name, need in edges if name != "python" and not need.optional]


class _Graph:
    def __init__(self, file: Pasted, lock: _Lock) -> None:
        self._file, self._packages, self.notes = file, lock.package, PipEntries()
        self._lines = locks.package_lines(file, len(lock.package))
        self._by_name: dict[str, list[int]] = {}
        old_files = {canonicalize_name(name): files for name, files in lock.metadata.files.items()}
        for index, package in enumerate(lock.package):
            package.name = canonicalize_name(package.name)
            self._by_name.setdefault(package.name, []).append(index)
            # Version 1 lists the files of all versions of a project together.
            own = re.compile(rf"-{re.escape(package.version)}(-|\.tar|\.zip)")
            shared = old_files.get(package.name, [])
            package.files = package.files or [each for each in shared if own.search(each.file)] or shared
        self._entries = [self._entry(line, each) for line, each in zip(self._lines, lock.package, strict=False)]
        pyproject = locks.pyproject_in(file.folder)
        groups = locks.table_at(pyproject, "tool", "poetry", "group")
        self._skipped = {name for name in groups if locks.table_at(groups, name).get("optional")}
        self._has_groups = all(package.groups is not None for package in lock.package)
        self._roots = [] if self._has_groups else _own_edges(file, pyproject, self._skipped)
        if not (self._has_groups or (self._roots and all(name in self._by_name for name, _ in self._roots))):
            self._roots = self._guessed_roots()

    def _entry(self, line: int, package: _Package) -> PipEntry | None:
        source, files = (
            package.source,
            [LockedFile(each.file, "", locks.sha256_in(each.hash)) for each in package.files],
        )
        if source.type in ("", "legacy") or source.type.lower() == "pypi":
            entry = release(self._file, line, package.name, package.version, files)
            return replace(entry, index=locks.own_index(source.url))
        if source.type not in ("git", "url", "directory", "file"):
            raise self._file.unreadable(line, source.type, "a type of source that fleet knows", "run `poetry lock`")
        commit = (source.resolved_reference or source.reference or "HEAD") if source.type == "git" else ""
        url = source.url if source.type in ("git", "url") else str(self._file.folder / source.url)
        location = locks.location_of(url, commit, source.subdirectory, files[0].sha256 if files and not commit else "")
        return self.notes.located(self._file, line, package.name, package.version, location)

    def _guessed_roots(self) -> list[_Edge]:
        """Without the pyproject.toml, the roots are the packages that no other one needs."""
        required = [package for package in self._packages if not package.optional]
        edges = [(each.name, name, need) for each in required for name, need in _edges(each.dependencies)]
        needs: dict[str, set[str]] = {package.name: set() for package in required}
        for parent, name, need in edges:
            if not need.optional and name != parent:
                needs[parent].add(name)
        needed, roots, reached = set[str]().union(*needs.values()), [], set[str]()
        # Packages that only need one another come last, and the first of them becomes a root.
        for name in sorted(needs, key=lambda name: name in needed):
            pending = [] if name in reached else [name]
            roots += pending
            for each in pending:
                reached.add(each)
                pending += needs.get(each, set()) - reached - set(pending)
        unsure = needs.keys() - roots - {name for _, name, need in edges if not need.markers}
        if unsure:
            self.notes.notes.append(
                f"{self._file.name}: without its pyproject.toml beside it, the lock does not say whether the project "
                f"itself needs {listed(sorted(unsure))}, so each is installed only where another package needs it"
            )
        return [(name, _Need()) for name in roots]

    def select(self, platform: Platform) -> Iterator[PipEntry | None]:
        if not self._has_groups:
            return (self._entries[index] for index in self._walk(platform))
        return (entry for index, entry in enumerate(self._entries) if self._is_marked_for(index, platform))

    def _is_marked_for(self, index: int, platform: Platform) -> bool:
        package = self._packages[index]
        groups = [group for group in package.groups or () if group not in self._skipped]
        markers = [
            package.markers.get(each, "") if isinstance(package.markers, dict) else package.markers for each in groups
        ]
        is_for_extra = package.optional and not any("extra" in marker for marker in markers)
        return not is_for_extra and any(holds(self._file, self._lines[index], each, platform) for each in markers)

    def _walk(self, platform: Platform) -> list[int]:
        """A project may have several versions. The walk starts again whenever an edge rules out the chosen one."""
        python, ruled_out = python_of(platform), set[int]()
        while True:
            chosen: dict[str, int] = {}
            pending, seen = [(0, "", *edge) for edge in self._roots], set[tuple[str, str]]()
            for line, within, name, need in pending:
                is_for_system = need.platform in ("", platform.markers.get("sys_platform"))
                if name not in self._by_name or not is_for_system or not allows(need.python, python):
                    continue
                if not holds(self._file, line, need.markers, platform, [within]):
                    continue
                left = [index for index in self._by_name[name] if index not in ruled_out]
                fitting = [index for index in left if allows(self._packages[index].python_versions, python)]
                if not fitting:
                    continue
                # Poetry sorts a project's versions from the oldest.
                index = chosen.setdefault(name, fitting[-1])
                if len(fitting) > 1 and not allows(need.version, self._packages[index].version):
                    ruled_out.add(index)
                    break
                for extra in {"", *map(canonicalize_name, need.extras)}:
                    if (name, extra) not in seen:
                        seen.add((name, extra))
                        pending += [(self._lines[index], extra, *edge) for edge in self._needs(index, extra)]
            else:
                return sorted(chosen.values())

    def _needs(self, index: int, extra: str) -> Iterator[_Edge]:
        package = self._packages[index]
        texts = [text for name, texts in package.extras.items() if canonicalize_name(name) == extra for text in texts]
        wanted = {canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in texts}
        return ((name, need) for name, need in _edges(package.dependencies) if name in wanted or not need.optional)
