"""Fetches conda packages into the coordinator's files, and reads what they hold."""

import asyncio
import hashlib
import re
import tempfile
import zipfile
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from fleet_coordinator.packages.caches import DiskCache
from fleet_coordinator.packages.files import Files
from fleet_proto import conda_archives
from fleet_proto.conda_names import bare_channel
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.evidence_pb2 import CondaBuild
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.urls import local_path

_IN_SITE_PACKAGES = re.compile(r"(?:lib/python[^/]+/)?site-packages/(?!.*\.pyc$)(.+)")


async def fetch_package(files: Files, cache: Path, url: str, sha256: str = "", md5: str = "") -> Package:
    """Returns the package at a URL, without a name yet. Whichever hash is given must match."""
    name = unquote(url.rpartition("/")[2])
    if not sha256 and not local_path(url) and files.has(files.last_hash_at(url) or "none"):
        sha256, is_given = files.last_hash_at(url), False  # A channel never replaces a file.
    else:
        is_given = bool(sha256)
    file, records = await files.fetch(url, name, sha256), DiskCache(cache / "conda-records")
    known, checks_md5 = records.get(file.sha256), bool(md5) and not is_given
    if not known or (checks_md5 and not known["md5"]):
        known = await asyncio.to_thread(_examine, files.path(file.sha256), name, checks_md5)
        records.put(file.sha256, known)
    if checks_md5 and md5 != known["md5"]:
        hint = "the file has changed or is damaged. If you trust it, correct or remove the hash"
        raise FleetError(f"wrong hash: {name} has the MD5 {known['md5']}, not {md5}", hint)
    conda = CondaBuild.FromString(bytes.fromhex(known["record"]))
    conda.channel = bare_channel(url.rsplit("/", 2)[0])
    return Package(wheel=file, origin=url, conda=conda)


def _examine(path: Path, name: str, with_md5: bool) -> dict[str, str]:
    md5 = ""
    if with_md5:
        with path.open("rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    return {"record": conda_archives.read_record(path, name).SerializeToString().hex(), "md5": md5}


async def as_wheel(files: Files, archive: File) -> Path:
    """Returns a zip of what a conda package puts into site-packages, for the code that reads wheels."""
    with tempfile.TemporaryFile() as file:
        await asyncio.to_thread(_write_zip, files.path(archive.sha256), archive.path, file)
        file.seek(0)
        return files.path((await files.add(archive.path, file)).sha256)


def _write_zip(path: Path, name: str, target: IO[bytes]) -> None:
    with zipfile.ZipFile(target, "w") as wheel:
        for member, tar in conda_archives.members(path, name):
            found = _IN_SITE_PACKAGES.fullmatch(member.name)
            if found and member.isfile() and (source := tar.extractfile(member)):
                wheel.writestr(zipfile.ZipInfo(found[1]), source.read())
