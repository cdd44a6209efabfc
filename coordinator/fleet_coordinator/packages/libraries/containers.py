"""The containers that hold a library and its dependencies: a wheel, a conda prefix, or a folder here or on a host."""

import contextlib
import posixpath
import re
import zipfile
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from fleet_coordinator.packages.files import Files
from fleet_coordinator.wording.names import listed
from fleet_deploy.conda.packages import UnpackedPackage
from fleet_proto.errors import FleetError, HostError
from fleet_proto.library_names import is_library, matches, narrowed
from fleet_proto.schema.agent_pb2 import File

_MOST_LISTED = 30


class Container(Protocol):
    async def take(self, path: str) -> File:
        """Copies one of the container's files into the coordinator's files."""

    async def find(self, name: str, needed_by: str, search_path: Sequence[str]) -> str | None:
        """Returns the path of the library `name`, as the library at `needed_by` would find it on its search path."""


class PackageContents(Container, Protocol):
    name: str

    def match(self, pattern: str) -> str:
        """Returns the path of the one library that matches the FILE of pypi:…#FILE or conda:…#FILE."""


class WheelContents:
    def __init__(self, files: Files, name: str, archive: zipfile.ZipFile) -> None:
        self.name = name
        self._files = files
        self._archive = archive

    def match(self, pattern: str) -> str:
        # A wheel cannot hold symlinks, so it may have copies of one library under several names.
        members = {info.filename: (info.CRC, info.file_size) for info in self._archive.infolist() if not info.is_dir()}
        return _only_match(pattern, self.name, [members])

    async def take(self, path: str) -> File:
        try:
            with self._archive.open(path) as member:
                return await self._files.add(posixpath.basename(path), member)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise FleetError(f"{path} is damaged in {self.name}", "check that wheel") from None

    async def find(self, name: str, needed_by: str, search_path: Sequence[str]) -> str | None:
        paths = [path for path in self._archive.namelist() if posixpath.basename(path) == name]
        searched = [posixpath.normpath(path) for path in _origin_paths(name, needed_by, search_path)]
        return next((path for path in (*searched, *paths) if path in paths), None)


@contextlib.asynccontextmanager
async def open_wheel(files: Files, wheel: File) -> AsyncIterator[WheelContents]:
    try:
        archive = zipfile.ZipFile(files.path(wheel.sha256))
    except zipfile.BadZipFile:
        raise FleetError(
            f"{wheel.path} is not a wheel", "check that it is whole, and not a web page such as a login form"
        ) from None
    with archive:
        yield WheelContents(files, wheel.path, archive)


class LocalFolder:
    def __init__(self, files: Files, extra_folders: Sequence[Path] = ()) -> None:
        self._files = files
        self._extra_folders = extra_folders

    async def take(self, path: str) -> File:
        real = Path(path).resolve()
        return await self._files.fetch(real.as_uri(), real.name)

    async def find(self, name: str, needed_by: str, search_path: Sequence[str]) -> str | None:
        real = Path(needed_by).resolve()
        paths = [*map(Path, _origin_paths(name, str(real), search_path))]
        paths += [folder / name for folder in (real.parent, *self._extra_folders)]
        return next((str(path) for path in paths if path.is_file()), None)


class CondaPrefix(LocalFolder):
    def __init__(self, files: Files, unpacked: UnpackedPackage) -> None:
        super().__init__(files, [unpacked.prefix / "lib"])
        self.name = unpacked.name
        self._unpacked = unpacked

    def match(self, pattern: str) -> str:
        """Falls back on the dependencies' files, since many conda packages only depend on the one with the library."""
        prefix = self._unpacked.prefix
        groups = [
            {path: (prefix / path).resolve() for path in paths if (prefix / path).is_file()}
            for paths in (self._unpacked.own_files, self._unpacked.other_files)
        ]
        return str(prefix / _only_match(pattern, self.name, groups))


class HostFolder:
    """Finds only the dependencies that are relative to $ORIGIN. The host's loader still finds the others itself."""

    def __init__(self, copy_file: Callable[[str], Awaitable[File]]) -> None:
        self._copy_file = copy_file

    async def take(self, path: str) -> File:
        return await self._copy_file(path)

    async def find(self, name: str, needed_by: str, search_path: Sequence[str]) -> str | None:
        for path in _origin_paths(name, needed_by, search_path):
            try:
                await self._copy_file(path)
            except HostError:
                raise
            except FleetError:
                continue
            return path
        return None


def _origin_paths(name: str, needed_by: str, search_path: Sequence[str]) -> list[str]:
    """Returns the paths at which the $ORIGIN entries of a library's search path would find `name`."""
    origin = posixpath.dirname(needed_by) or "."
    relative = (re.fullmatch(r"\$(?:ORIGIN|\{ORIGIN\})(/.*)?", folder) for folder in search_path)
    return [posixpath.join(origin + (found[1] or ""), name) for found in relative if found]


def _only_match(wanted: str, package: str, groups: Sequence[Mapping[str, Hashable]]) -> str:
    """Searches the groups of files in order. Each maps a path to a value that is equal for copies of one file."""
    folder, pattern = posixpath.split(wanted)
    for group in groups:
        names = {
            path: name
            for path in sorted(group)
            if is_library(name := posixpath.basename(path)) or name == pattern
            if matches(pattern, name) and (not folder or matches(f"*/{folder}", f"/{posixpath.dirname(path)}"))
        }
        closest = narrowed(pattern, list(names.values()))
        distinct = {group[path]: path for path, name in names.items() if name in closest}
        if len(distinct) > 1:
            raise FleetError(
                f"`{wanted}` matches several files in {package}: {listed(list(distinct.values()), _MOST_LISTED)}",
                "name one of them after the #",
            )
        if distinct:
            return distinct.popitem()[1]
    libraries = (sorted({posixpath.basename(path) for path in group if is_library(path)}) for group in groups)
    present = next(filter(None, libraries), None)
    hint = "it has no shared library at all; name another package"
    if present:
        hint = f"its libraries are {listed(present, _MOST_LISTED)}"
    raise FleetError(f"{package} has no file `{wanted}`", hint)
