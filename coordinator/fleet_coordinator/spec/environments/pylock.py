"""Reads pylock.toml.

`packaging.pylock` does not serve: its `select` wants a host's tags and gives one file of each package, where a Listing
is made before any host is known, and keeps all files.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from fleet_coordinator.spec.environments import locks
from fleet_coordinator.spec.environments.listing import Listing, LockedFile, PipEntry, Platform
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.pip_entries import PipEntries, filename_in, release
from fleet_coordinator.spec.environments.platforms import holds
from fleet_coordinator.spec.environments.structured import shaped
from fleet_proto.urls import as_url


class _Place(msgspec.Struct, rename="kebab"):
    """A file, a folder or a repository."""

    name: str = ""
    url: str = ""
    path: str = ""
    hashes: dict[str, str] = {}
    subdirectory: str = ""
    type: str = "git"
    commit_id: str = ""


class _Package(msgspec.Struct):
    name: str
    version: str = ""
    marker: str = ""
    index: str = ""
    vcs: _Place | None = None
    directory: _Place | None = None
    archive: _Place | None = None
    sdist: _Place | None = None
    wheels: list[_Place] = []


class _Lock(msgspec.Struct, rename="kebab"):
    lock_version: str
    packages: list[_Package] = []
    requires_python: str = ""
    environments: list[str] = []
    default_groups: list[str] = []


def read_pylock(file: Pasted, document: dict[str, Any]) -> Listing:
    lock, notes = shaped(file, 0, document, _Lock, "a locking tool", locks.package_lines(file)), PipEntries()
    if lock.lock_version.partition(".")[0] != "1":
        raise file.error(
            0, f"fleet cannot read version {lock.lock_version} of pylock.toml", "give `pip freeze` instead"
        )
    lines = locks.package_lines(file, len(lock.packages))
    entries = [(line, each, _entry(file, line, each, notes)) for line, each in zip(lines, lock.packages, strict=False)]

    def select(platform: Platform) -> Iterator[PipEntry | None]:
        locks.check_environments(file, lock.environments, platform)
        return (entry for line, each, entry in entries if holds(file, line, each.marker, platform, lock.default_groups))

    return locks.lock_listing(file, "pylock.toml", lock.requires_python, notes, select)


def _entry(file: Pasted, line: int, package: _Package, notes: PipEntries) -> PipEntry | None:
    if place := package.vcs or package.directory or package.archive:
        if place.type != "git":
            notes.omit(file, line, package.name, package.version, f"is in {place.type}, and fleet builds only from git")
            return None
        url = place.url or (as_url(place.path, file.folder) if package.vcs else f"{file.folder / place.path}")
        location = locks.location_of(url, place.commit_id, place.subdirectory, place.hashes.get("sha256", ""))
        return notes.located(file, line, package.name, package.version, location)
    files = []
    for each in filter(None, (*package.wheels, package.sdist)):
        url = each.url or as_url(each.path, file.folder)
        files.append(LockedFile(each.name or filename_in(url), url, each.hashes.get("sha256", "").lower()))
    if not files:
        raise file.error(line, f"{package.name} has no files and no source", "copy the whole file again")
    # The version is optional, and a wheel's name has it too.
    version = package.version or [*files[0].filename.removesuffix(".tar.gz").split("-"), ""][1]
    return replace(release(file, line, package.name, version, files), index=locks.own_index(package.index))
