"""The archive's format: a zip file of a manifest, runs and files, whose comment is the SHA-256 of all before it."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from google.protobuf.message import DecodeError

from fleet_coordinator import __version__
from fleet_coordinator.errors import InputError
from fleet_proto.schema.records_pb2 import StoredRun

FORMAT = 1
MOST_BYTES = 50 << 30
MOST_MEMBERS = 200_000
# Runs are parsed in memory.
MOST_RUN_BYTES = 512 << 20
# Real evidence packs to a tenth or so. Beyond a first allowance, what packs much better is a bomb.
_MOST_RATIO, _ALLOWANCE_BYTES = 100, 64 << 20
_MANIFEST = "manifest.json"
_MEMBER = re.compile(r"manifest\.json|runs/[0-9a-f]{8}\.pb|files/[0-9a-f]{64}")
_SEAL_BYTES = 64
# After a zip member's fixed header.
_FIRST_NAME_AT = 30
_BLOCK_BYTES = 1 << 20
_AGAIN = "copy it again, or have the run exported again"


def _seal(file: IO[bytes]) -> bytes:
    """Leaves the file at the place of its seal."""
    digest, rest = hashlib.sha256(), file.seek(0, os.SEEK_END) - _SEAL_BYTES
    file.seek(0)
    while rest > 0 and (block := file.read(min(rest, _BLOCK_BYTES))):
        digest.update(block)
        rest -= len(block)
    return digest.hexdigest().encode()


def _excess(members: Sequence[zipfile.ZipInfo], packed: int) -> str:
    unpacked = sum(member.file_size for member in members)
    in_runs = sum(member.file_size for member in members if not member.filename.startswith("files/"))
    if len(members) > MOST_MEMBERS:
        return f"has {len(members):,} members, where the limit is {MOST_MEMBERS:,}"
    plausible = sum(min(member.file_size, _MOST_RATIO * min(packed, member.compress_size)) for member in members)
    most = min(MOST_BYTES, _ALLOWANCE_BYTES + min(plausible, _MOST_RATIO * packed))
    limits = (unpacked, most), (in_runs, MOST_RUN_BYTES)
    return next(
        (f"unpacks to {size >> 20:,} MiB, where the limit is {most >> 20:,}" for size, most in limits if size > most),
        "",
    )


def write_archive(file: IO[bytes], runs: Sequence[StoredRun], files: Mapping[str, Path]) -> None:
    """The first run is the one that was asked for."""
    manifest = {
        "format": FORMAT,
        "fleet": __version__,
        "runs": [stored.run.id for stored in runs],
        "files": sorted(files),
    }
    for packing in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
        file.seek(0)
        file.truncate()
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = b"0" * _SEAL_BYTES
            archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1), packing)
            for stored in runs:
                archive.writestr(
                    zipfile.ZipInfo(f"runs/{stored.run.id}.pb"), stored.SerializeToString(deterministic=True), packing
                )
            for sha256, path in sorted(files.items()):
                member = zipfile.ZipInfo(f"files/{sha256}")
                with path.open("rb") as source:
                    member.compress_type = zipfile.ZIP_STORED if source.read(2) in (b"PK", b"\x1f\x8b") else packing
                    member.file_size = path.stat().st_size
                    source.seek(0)
                    with archive.open(member, "w") as target:
                        shutil.copyfileobj(source, target, _BLOCK_BYTES)
        if not (excess := _excess(archive.infolist(), file.tell())):
            file.write(_seal(file))
            return
    raise InputError(f"no fleet could import this archive, since it {excess}", "export it without --wheels")


class Archive:
    """One that has passed every check of its form."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path = path
        self._zip = zipfile.ZipFile(file)
        names = self._zip.namelist()
        if any(member.header_offset < 0 for member in self._zip.infolist()):
            raise ValueError
        if _MANIFEST not in names:
            raise InputError(f"{path} is a zip file, but no archive of fleet's", "`fleet export RUN` writes one")
        with self._zip.open(_MANIFEST) as member:
            manifest = json.loads(member.read(32 << 20))
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{path} has format {manifest['format']}, and this fleet reads up to {FORMAT}", "upgrade fleet"
            )
        if stray := next((name for name in names if not _MEMBER.fullmatch(name)), None):
            leaves = stray.startswith(("/", "\\")) or ".." in re.split(r"[/\\]", stray)
            what = "a path that leaves its folder" if leaves else "a member that fleet never writes"
            raise InputError(f"{path} has {what}: {stray[:200]}", "do not trust it")
        if excess := _excess(self._zip.infolist(), path.stat().st_size):
            raise InputError(
                f"{path} is too large: it {excess}", "do not trust it, or have it exported without --wheels"
            )
        self.files: list[str] = manifest["files"]
        listed = [_MANIFEST, *(f"runs/{run}.pb" for run in manifest["runs"]), *(f"files/{name}" for name in self.files)]
        if _seal(file) != file.read() or sorted(listed) != sorted(set(names)) or not manifest["runs"]:
            raise ValueError
        self.runs = [StoredRun.FromString(self._zip.read(f"runs/{run}.pb")) for run in manifest["runs"]]
        if [stored.run.id for stored in self.runs] != manifest["runs"]:
            raise ValueError

    def size(self, sha256: str) -> int:
        return self._zip.getinfo(f"files/{sha256}").file_size

    def unpack(self, sha256: str, folder: Path) -> Path:
        digest = hashlib.sha256()
        with self._zip.open(f"files/{sha256}") as source, tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            while block := source.read(_BLOCK_BYTES):
                digest.update(block)
                file.write(block)
        if digest.hexdigest() != sha256:
            raise ValueError
        return Path(file.name)


def _is_cut(file: IO[bytes]) -> bool:
    """A cut one may still pass for a zip file, by the end of a wheel within it."""
    file.seek(_FIRST_NAME_AT)
    is_ours = file.read(len(_MANIFEST)) == _MANIFEST.encode()
    if not zipfile.is_zipfile(file):
        return True
    with contextlib.suppress(zipfile.BadZipFile, ValueError, RuntimeError), zipfile.ZipFile(file) as archive:
        return is_ours and _MANIFEST not in archive.namelist()
    return False


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "give a file that `fleet export` wrote") from None
    with file:
        start = file.read(4)
        if not (start and b"PK\x03\x04".startswith(start) and file.seekable()):
            what = "is no archive of fleet's, or is damaged" if start else "is empty"
            raise InputError(f"{path} {what}", "give a file that `fleet export` wrote")
        if _is_cut(file):
            raise InputError(f"{path} is cut short, or damaged at its end", _AGAIN)
        try:
            yield Archive(path, file)
        except (zipfile.BadZipFile, zlib.error, DecodeError, EOFError, ValueError, KeyError, TypeError, RuntimeError):
            raise InputError(f"{path} was altered or damaged after it was exported", _AGAIN) from None
