"""Reads uv.lock, and chooses the packages that `uv sync` would install."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs

import msgspec
from packaging.utils import canonicalize_name

from fleet_coordinator.spec.environments import locks
from fleet_coordinator.spec.environments.listing import Listing, LockedFile, PipEntry, Platform
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries, filename_in, release
from fleet_coordinator.spec.environments.platforms import holds
from fleet_coordinator.spec.environments.structured import shaped
from fleet_proto.urls import as_url


class _Edge(msgspec.Struct):
    name: str
    # These two are given only where the lock has several packages of that name.
    version: str = ""
    source: dict[str, str] = {}
    marker: str = ""
    extra: list[str] = []
    # The manifest's spelling of `extra`.
    extras: list[str] = []


class _File(msgspec.Struct):
    url: str = ""
    path: str = ""
    filename: str = ""
    hash: str = ""


class _Package(msgspec.Struct, rename="kebab"):
    name: str
    source: dict[str, str]
    version: str = ""
    resolution_markers: list[str] = []
    dependencies: list[_Edge] = []
    optional_dependencies: dict[str, list[_Edge]] = {}
    dev_dependencies: dict[str, list[_Edge]] = {}
    sdist: _File | None = None
    wheels: list[_File] = []

    @property
    def folder(self) -> str:
        return self.source.get("editable") or self.source.get("virtual") or self.source.get("directory", "")


class _Manifest(msgspec.Struct, rename="kebab"):
    members: list[str] = []
    # What a script asks for, and the groups of a workspace whose root is no project.
    requirements: list[_Edge] = []
    dependency_groups: dict[str, list[_Edge]] = {}


class _Lock(msgspec.Struct, rename="kebab"):
    version: int
    package: list[_Package] = []
    requires_python: str = ""
    supported_markers: list[str] = []
    manifest: _Manifest = msgspec.field(default_factory=_Manifest)


def read_uv_lock(file: Pasted, document: dict[str, Any]) -> Listing:
    lock = shaped(file, 0, document, _Lock, "uv", locks.package_lines(file))
    if lock.version != 1:
        raise file.error(0, f"fleet cannot read version {lock.version} of uv.lock", "give the output of `uv export`")
    graph = _Graph(file, lock)
    return locks.lock_listing(file, "uv.lock", lock.requires_python, graph.notes, graph.select)


def _project_name(pyproject: dict[str, Any]) -> str:
    return canonicalize_name(str(locks.table_at(pyproject, "project").get("name", "")))


class _Graph:
    def __init__(self, file: Pasted, lock: _Lock) -> None:
        self._file, self._lock, self.notes = file, lock, PipEntries()
        self._lines = locks.package_lines(file, len(lock.package))
        self._by_name: dict[str, list[int]] = {}
        for index, package in enumerate(lock.package):
            self._by_name.setdefault(package.name, []).append(index)
        self._entries = [self._entry(line, each) for line, each in zip(self._lines, lock.package, strict=False)]
        self._roots = [each for each in lock.package if each.folder == "."]
        self._roots = self._roots or [each for each in lock.package if each.name in lock.manifest.members]
        if lock.package and not (self._roots or lock.manifest.requirements or lock.manifest.dependency_groups):
            raise file.error(0, "it lacks the project that it was made for", "copy the whole file again")
        self._groups = self._default_groups()

    def _default_groups(self) -> list[str]:
        pyproject = locks.pyproject_in(self._file.folder)
        # Somebody else's lock may have been saved in the folder of another project.
        is_own = _project_name(pyproject) in ("", *(root.name for root in self._roots))
        groups = locks.table_at(pyproject if is_own else {}, "tool", "uv").get("default-groups")
        if groups == "all":
            return [*self._lock.manifest.dependency_groups, *(name for r in self._roots for name in r.dev_dependencies)]
        return [canonicalize_name(str(name)) for name in groups] if isinstance(groups, list) else ["dev"]

    def _entry(self, line: int, package: _Package) -> PipEntry | None:
        file, source, name, version = self._file, package.source, package.name, package.version
        files = list(filter(None, (*package.wheels, package.sdist)))
        if "virtual" in source:
            return None
        if "registry" in source:
            registry = as_url(source["registry"], file.folder)
            urls = [each.url or (as_url(each.path, file.folder / source["registry"])) for each in files]
            locked = map(LockedFile, map(filename_in, urls), urls, (locks.sha256_in(each.hash) for each in files))
            if not files:
                raise file.error(line, f"{name} has no files", "copy the whole file again")
            return replace(release(file, line, name, version, locked), index=locks.own_index(registry))
        if "git" in source:
            address, _, commit = source["git"].rpartition("#")
            url, _, query = address.partition("?")
            location = locks.location_of(url, commit, parse_qs(query).get("subdirectory", [""])[0])
        elif package.folder:
            location = str(file.folder / package.folder)
            if _project_name(locks.pyproject_in(file.folder / package.folder)) not in ("", name):
                self.notes.omit(file, line, name, version, f"comes from {location}, which is another project here")
                return None
        else:
            url = source.get("url") or str(file.folder / source.get("path", "?"))
            sha256 = locks.sha256_in(files[0].hash) if files else ""
            location = locks.location_of(url, "", source.get("subdirectory", ""), sha256)
        return self.notes.located(file, line, name, version, location)

    def select(self, platform: Platform) -> Iterator[PipEntry | None]:
        file, manifest = self._file, self._lock.manifest
        locks.check_environments(file, self._lock.supported_markers, platform)
        edges = [
            *manifest.requirements,
            *(e for name in self._groups for e in manifest.dependency_groups.get(name, ())),
        ]
        # Where groups conflict, uv's markers test for the chosen ones under these names.
        active = set()
        for root in self._roots:
            edges += [_Edge(root.name, root.version, root.source)]
            edges += [edge for group in self._groups for edge in root.dev_dependencies.get(group, ())]
            active |= {f"group-{len(root.name)}-{root.name}-{group}" for group in self._groups}
        pending, seen = [(0, edge) for edge in edges], set[tuple[int, str]]()
        for line, edge in pending:
            if not holds(file, line, edge.marker, platform, active):
                continue
            index = self._target(line, edge, platform, active)
            package = self._lock.package[index]
            for extra in ("", *edge.extra, *edge.extras):
                if (index, extra) not in seen:
                    seen.add((index, extra))
                    active.add(f"extra-{len(package.name)}-{package.name}-{extra}")
                    needs = package.optional_dependencies.get(extra, []) if extra else package.dependencies
                    pending += [(self._lines[index], each) for each in needs]
        return (self._entries[index] for index, extra in sorted(seen) if not extra)

    def _target(self, line: int, edge: _Edge, platform: Platform, active: set[str]) -> int:
        packages = self._lock.package
        found = [
            index
            for index in self._by_name.get(edge.name, ())
            if edge.version in ("", packages[index].version) and edge.source in ({}, packages[index].source)
        ]
        if len(found) > 1:
            found = [
                index
                for index in found
                if any(holds(self._file, line, each, platform, active) for each in packages[index].resolution_markers)
            ]
        if len(found) != 1:
            cause = f"{f'{edge.name} {edge.version}'.strip()} is needed, and the lock has {len(found) or 'none'} of it"
            raise self._file.error(line, cause, "copy the whole file again, or run `uv lock`")
        return found[0]
