"""Reads conda packages: `.tar.bz2`, and `.conda`, which is a zip of one tar.zst for info/ and one for the payload.

Caches name their files by hash, so each function takes both the path and the archive's own file name.
"""

from __future__ import annotations

import bz2
import contextlib
import json
import os
import tarfile
import zipfile
from pathlib import Path
from typing import IO, Any, Callable, Iterator, Mapping, cast

from fleet_proto.conda_names import projects_in
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import CondaBuild

# The files of info/ that an installer needs. The rest are the recipe, tests and licences.
_INFO = ("info/index.json", "info/paths.json", "info/files", "info/has_prefix", "info/no_link", "info/link.json")
_BLOCK_BYTES = 1 << 20


def damaged(filename: str, reason: object) -> FleetError:
    return FleetError(f"{filename} is damaged, or is no conda package: {reason}", "fetch or build it again")


def read_record(path: Path, filename: str) -> CondaBuild:
    info: dict[str, bytes] = {}
    with contextlib.closing(_entries(path, filename, "info")) as entries:  # type: ignore[type-var]
        for member, tar in entries:
            if member.name in _INFO and member.isfile():
                info[member.name] = _data(member, tar).read()
            # In a .tar.bz2, the payload follows.
            if "info/index.json" in info and ("info/paths.json" in info or "info/files" in info):
                break
    try:
        if "info/paths.json" in info:
            files = [entry["_path"] for entry in json.loads(info["info/paths.json"])["paths"]]
        else:
            files = info.get("info/files", b"").decode(errors="replace").splitlines()
        return build_of(json.loads(info["info/index.json"]), files)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(filename, f"its index cannot be read ({error})") from None


def build_of(index: Mapping[str, Any], files: list[str]) -> CondaBuild:
    """Converts an index.json, or a record in conda-meta, which has the same keys."""
    return CondaBuild(
        name=index["name"],
        version=str(index["version"]),
        build=index["build"],
        build_number=int(index.get("build_number") or 0),
        subdir=index.get("subdir") or "",
        depends=index.get("depends") or (),
        constrains=index.get("constrains") or (),
        projects=projects_in(file for file in files if "-info" in file),
    )


def members(path: Path, filename: str) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Streams the payload. No member's name leads out of the folder, though a symbolic link's target may."""
    return ((member, tar) for member, tar in _entries(path, filename, "pkg") if not member.name.startswith("info/"))


def extract(path: Path, filename: str, folder: Path, check: Callable[[], None] = lambda: None) -> dict[str, bytes]:
    """Unpacks the payload into a new folder, with its times. Returns the files of info/ that an installer needs.

    `check` is called before each file, and may raise to stop the work.
    """
    info: dict[str, bytes] = {}
    links: list[tarfile.TarInfo] = []
    made = {""}
    folder.mkdir(parents=True)
    try:
        for section in ("info", "pkg") if filename.endswith(".conda") else ("pkg",):
            for member, tar in _entries(path, filename, section):
                check()
                if member.name in _INFO and member.isfile():
                    info[member.name] = _data(member, tar).read()
                if section == "info" or f"{member.name}/".startswith("info/"):
                    continue
                parent = member.name if member.isdir() else member.name.rpartition("/")[0]
                if parent not in made:
                    os.makedirs(f"{folder}/{parent}", exist_ok=True)
                    made.add(parent)
                if member.issym():
                    links.append(member)
                elif member.islnk():
                    _write_twin(folder, member, checked_name(member.linkname, filename))
                elif member.isfile():
                    _write(f"{folder}/{member.name}", member, _data(member, tar))
        # Symbolic links come last, so that nothing can be written through one.
        for member in links:
            os.symlink(member.linkname, f"{folder}/{member.name}")
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        name = os.path.relpath(error.filename2 or error.filename, folder)
        raise damaged(filename, f"{name} is both a folder and a file or link") from None
    except tarfile.TarError as error:
        raise damaged(filename, error) from None
    return info


def checked_name(name: str, filename: str) -> str:
    """Returns a path inside a package in its plain form, after checking that it cannot lead out of the folder."""
    parts = name.split("/")
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise damaged(filename, f"{name} lies outside the package's folder")
    return "/".join(part for part in parts if part not in ("", "."))


def _write_twin(folder: Path, member: tarfile.TarInfo, original: str) -> None:
    """Writes a hard link as a copy, which every file system allows."""
    if not (folder / original).is_file() or original == member.name:
        raise tarfile.ReadError(f"{member.name} is a hard link to no file")
    with (folder / original).open("rb") as data:
        _write(f"{folder}/{member.name}", member, data)


def _write(target: str, member: tarfile.TarInfo, data: IO[bytes]) -> None:
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, member.mode & 0o777 | 0o600)
    try:
        for block in iter(lambda: data.read(_BLOCK_BYTES), b""):
            while block:
                block = block[os.write(descriptor, block) :]
        os.utime(descriptor, (member.mtime, member.mtime))
    finally:
        os.close(descriptor)


def _data(member: tarfile.TarInfo, tar: tarfile.TarFile) -> IO[bytes]:
    return cast("IO[bytes]", tar.extractfile(member))


class _Stream:
    """A decompressed stream whose errors name the archive, even if they arise while a caller reads a member."""

    def __init__(self, stream: Any, filename: str) -> None:
        self._stream, self._filename = stream, filename
        self._position = 0

    def read(self, size: int) -> bytes:
        try:
            data: bytes = self._stream.read(size)
        except Exception as error:  # Each decompressor has errors of its own.
            raise damaged(self._filename, error) from None
        if 0 < len(data) < size:
            raise damaged(self._filename, "it ends too soon")
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            self._position = self._stream.seek(position)
        while self._position < position and self.read(min(position - self._position, _BLOCK_BYTES)):
            pass


def _entries(path: Path, filename: str, section: str) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Streams the "info" or the "pkg" section. A .tar.bz2 has both in one."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        try:
            stream = _section(file, filename, section) if filename.endswith(".conda") else bz2.BZ2File(file)
            checked = cast("IO[bytes]", _Stream(stack.enter_context(stream), filename))
            tar = stack.enter_context(tarfile.TarFile(fileobj=checked, encoding="utf-8"))
            for member in tar:
                member.name = checked_name(member.name, filename)
                yield member, tar
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, NotImplementedError, OSError, ValueError) as error:
            raise damaged(filename, error) from None


def _section(file: IO[bytes], filename: str, section: str) -> Any:
    import pyzstd

    archive = zipfile.ZipFile(file)
    for name in archive.namelist():
        if name.startswith(f"{section}-") and name.endswith(".tar.zst"):
            return pyzstd.ZstdFile(cast(Any, archive.open(name)))
    raise damaged(filename, f"it has no {section}-*.tar.zst")
