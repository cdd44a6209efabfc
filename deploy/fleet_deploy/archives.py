"""Packs and hashes the tar files that are sent to hosts."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def pack(archive: Path, members: Iterable[tuple[str, Path]], level: int) -> None:
    """Writes a gzipped tar file whose members name no owner, and are readable only by whoever unpacks them."""
    import tarfile

    def make_private(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mode = 0o700 if member.mode & 0o100 else 0o600
        return member

    with tarfile.open(archive, "w:gz", compresslevel=level, format=tarfile.GNU_FORMAT) as tar:
        for name, path in members:
            tar.add(path.resolve(), name, filter=make_private)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
