"""The file cache, addressed by SHA-256."""

from __future__ import annotations

import hashlib
import os
import tempfile
from pathlib import Path
from typing import AsyncIterator, Iterable

from fleet_agent.folders import Folders, plain_name, remove
from fleet_proto.agent_pb2 import FileChunk
from fleet_proto.errors import FleetError


class DamagedFile(FleetError):
    pass


def cached(folders: Folders, sha256: str) -> Path:
    return folders.files / plain_name(sha256)


def find_missing(folders: Folders, hashes: Iterable[str]) -> list[str]:
    return [sha256 for sha256 in hashes if not cached(folders, sha256).exists()]


async def receive(folders: Folders, chunks: AsyncIterator[FileChunk]) -> None:
    """Store a file, which appears in the cache only once it is whole and has the promised hash."""
    descriptor, partial = tempfile.mkstemp(dir=str(folders.files), prefix="partial-")
    try:
        promised, digest = "", hashlib.sha256()
        with open(descriptor, "wb") as file:
            async for chunk in chunks:
                promised = promised or chunk.sha256
                digest.update(chunk.data)
                file.write(chunk.data)
            file.flush()
            os.fsync(descriptor)
        if digest.hexdigest() != promised:
            raise DamagedFile(f"a file arrived with the hash {digest.hexdigest()}, not {promised}")
        os.replace(partial, cached(folders, promised))
    finally:
        remove(partial)


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()
