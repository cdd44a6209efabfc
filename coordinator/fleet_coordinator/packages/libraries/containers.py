"""The places that hold a library and its companions: a wheel, a conda prefix, or a folder here or on a host."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from fleet_coordinator.packages.files import Files
from fleet_coordinator.spec.settings.library_references import LibrarySource
from fleet_proto.errors import FleetError, HostError
from fleet_proto.library_names import is_library, matches, narrowed
from fleet_proto.linkage import Linkage
from fleet_proto.schema.agent_pb2 import File

_MOST_LISTED = 30


class Shelf(Protocol):
    async def take(self, place: str) -> File:
        """Puts it among the coordinator's files."""

    async def find(self, name: str, needer: str, linkage: Linkage) -> str | None:
        """The place of a library that the one at `needer` asks for."""


class WheelShelf:
    def __init__(self, files: Files, name: str, archive: zipfile.ZipFile) -> None:
        self._files = files
        self._name = name
        self._archive = archive

    def choose(self, source: LibrarySource) -> str:
        # A wheel cannot hold links, so it may have one library under several names.
        members = {info.filename: (info.CRC, info.file_size) for info in self._archive.infolist() if not info.is_dir()}
        return _choose(source, self._name, [members])

    async def take(self, place: str) -> File:
        try:
            with self._archive.open(place) as member:
                return await self._files.add(posixpath.basename(place), member)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise FleetError(f"{place} is damaged in {self._name}", "check that wheel") from None

    async def find(self, name: str, needer: str, linkage: Linkage) -> str | None:
        places = [place for place in self._archive.namelist() if posixpath.basename(place) == name]
        near = [posixpath.normpath(place) for place in _near(name, needer, linkage)]
        return next((place for place in (*near, *places) if place in places), None)


class FolderShelf:
    """On the coordinator. `also` are further folders to search."""

    def __init__(self, files: Files, also: Sequence[Path] = ()) -> None:
        self._files = files
        self._also = also

    async def take(self, place: str) -> File:
        path = Path(place).resolve()
        return await self._files.fetch(path.as_uri(), path.name)

    async def find(self, name: str, needer: str, linkage: Linkage) -> str | None:
        real = Path(needer).resolve()
        places = [*map(Path, _near(name, str(real), linkage)), *(path / name for path in (real.parent, *self._also))]
        return next((str(place) for place in places if place.is_file()), None)


class HostShelf:
    """Only what a library looks for beside itself is taken. The host's loader finds the rest where it lies."""

    def __init__(self, bring: Callable[[str], Awaitable[File]]) -> None:
        self._bring = bring

    async def take(self, place: str) -> File:
        return await self._bring(place)

    async def find(self, name: str, needer: str, linkage: Linkage) -> str | None:
        for place in _near(name, needer, linkage):
            try:
                await self._bring(place)
            except HostError:
                raise
            except FleetError:
                continue
            return place
        return None


def choose_in_prefix(source: LibrarySource, package: str, prefix: Path, own: list[str], others: list[str]) -> str:
    """The dependencies' files come second, because many a conda package only names the one that has its library."""
    tiers = [
        {place: (prefix / place).resolve() for place in places if (prefix / place).is_file()}
        for places in (own, others)
    ]
    return str(prefix / _choose(source, package, tiers))


def _near(name: str, needer: str, linkage: Linkage) -> list[str]:
    origin = posixpath.dirname(needer) or "."
    relative = (re.fullmatch(r"\$(?:ORIGIN|\{ORIGIN\})(/.*)?", folder) for folder in linkage.search_path)
    return [posixpath.join(origin + (found[1] or ""), name) for found in relative if found]


def _choose(source: LibrarySource, package: str, tiers: Sequence[Mapping[str, Hashable]]) -> str:
    """A tier maps each place to something that is equal for equal files."""
    folder, pattern = posixpath.split(source.file)
    for tier in tiers:
        names = {
            place: name
            for place in sorted(tier)
            if is_library(name := posixpath.basename(place)) or name == pattern
            if matches(pattern, name) and (not folder or matches(f"*/{folder}", f"/{posixpath.dirname(place)}"))
        }
        meant = narrowed(pattern, list(names.values()))
        distinct = {tier[place]: place for place, name in names.items() if name in meant}
        if len(distinct) > 1:
            raise FleetError(
                f"`{source.file}` matches several files in {package}: {_listed(list(distinct.values()))}",
                "name one of them after the #",
            )
        if distinct:
            return distinct.popitem()[1]
    libraries = (sorted({posixpath.basename(place) for place in tier if is_library(place)}) for tier in tiers)
    present = next(filter(None, libraries), None)
    raise FleetError(
        f"{package} has no file `{source.file}`",
        f"its libraries are {_listed(present)}" if present else "it has no shared library at all; name another package",
    )


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
