"""Writes and reads archives: zip files of a manifest, runs and files.

The zip file's comment is its "seal", the SHA-256 of all the bytes before the comment.
"""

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
from fleet_deploy.archives import sha256_of
from fleet_proto.schema.records_pb2 import StoredRun

FORMAT = 1
_MAX_BYTES = 50 << 30
_MAX_MEMBERS = 200_000
# Runs have a lower limit than files, because they are parsed in memory.
_MAX_RUN_BYTES = 512 << 20
# Real data compresses about tenfold. Past the allowance, a much higher ratio is taken for a zip bomb.
_MAX_RATIO, _ALLOWANCE_BYTES = 100, 64 << 20
_MANIFEST = "manifest.json"
_MEMBER = re.compile(r"manifest\.json|runs/[0-9a-f]{8}\.pb|files/[0-9a-f]{64}")
_PACKINGS = zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED
_SEAL_BYTES = 64
# The offset of the first member's name, which follows a zip header of fixed size.
_FIRST_NAME_OFFSET = 30
_BLOCK_BYTES = 1 << 20
_DAMAGE_HINT = "copy it again, or have the run exported again"


def _seal(file: IO[bytes]) -> bytes:
    """Computes the seal, and leaves the file positioned where the seal is stored."""
    digest, rest = hashlib.sha256(), file.seek(0, os.SEEK_END) - _SEAL_BYTES
    file.seek(0)
    while rest > 0 and (block := file.read(min(rest, _BLOCK_BYTES))):
        digest.update(block)
        rest -= len(block)
    return digest.hexdigest().encode()


def _exceeded_limit(members: Sequence[zipfile.ZipInfo], packed: int) -> str:
    """Describes the limit that the archive exceeds, or returns an empty string."""
    unpacked = sum(member.file_size for member in members)
    in_runs = sum(member.file_size for member in members if not member.filename.startswith("files/"))
    if len(members) > _MAX_MEMBERS:
        return f"has {len(members):,} members, where the limit is {_MAX_MEMBERS:,}"
    plausible = sum(min(member.file_size, _MAX_RATIO * min(packed, member.compress_size)) for member in members)
    most = min(_MAX_BYTES, _ALLOWANCE_BYTES + min(plausible, _MAX_RATIO * packed))
    limits = (unpacked, most), (in_runs, _MAX_RUN_BYTES)
    return next(
        (f"unpacks to {size >> 20:,} MiB, where the limit is {most >> 20:,}" for size, most in limits if size > most),
        "",
    )


def write_archive(file: IO[bytes], runs: Sequence[StoredRun], files: Mapping[str, Path]) -> None:
    """Writes an archive. `runs[0]` is the run that the user asked to export."""
    manifest = {
        "format": FORMAT,
        "fleet": __version__,
        "runs": [stored.run.id for stored in runs],
        "files": sorted(files),
    }
    # If the data compresses so well that an import would take it for a zip bomb, write it again uncompressed.
    for packing in _PACKINGS:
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
        if not (excess := _exceeded_limit(archive.infolist(), file.tell())):
            file.write(_seal(file))
            return
    raise InputError(f"no fleet could import this archive, since it {excess}", "export it without --wheels")


class Archive:
    """An open archive whose format, size and seal have been verified. A damaged archive raises ValueError."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path = path
        self._zip = zipfile.ZipFile(file)
        names = self._zip.namelist()
        if any(each.header_offset < 0 or each.compress_type not in _PACKINGS for each in self._zip.infolist()):
            raise ValueError
        if _MANIFEST not in names:
            raise InputError(f"{path} is a zip file, but not a fleet archive", "`fleet export RUN` writes one")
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
        if excess := _exceeded_limit(self._zip.infolist(), path.stat().st_size):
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
        with self._zip.open(f"files/{sha256}") as source, tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            shutil.copyfileobj(source, file, _BLOCK_BYTES)
        if sha256_of(Path(file.name)) != sha256:
            raise ValueError
        return Path(file.name)


def _is_truncated(file: IO[bytes]) -> bool:
    """Returns whether the archive was cut short. Such a file may still open as a zip, if it ends with a wheel."""
    file.seek(_FIRST_NAME_OFFSET)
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
            what = "is not a fleet archive, or is damaged" if start else "is empty"
            raise InputError(f"{path} {what}", "give a file that `fleet export` wrote")
        if _is_truncated(file):
            raise InputError(f"{path} is cut short, or damaged at its end", _DAMAGE_HINT)
        try:
            yield Archive(path, file)
        except (zipfile.BadZipFile, zlib.error, DecodeError, EOFError, ValueError, KeyError, TypeError, RuntimeError):
            raise InputError(f"{path} was altered or damaged after it was exported", _DAMAGE_HINT) from None
