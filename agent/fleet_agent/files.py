"""The file cache, addressed by SHA-256."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, AsyncIterator, Callable, Iterable, Iterator

from fleet_agent.folders import Folders, plain_name, remove
from fleet_agent.turns import Turns
from fleet_proto.agent_pb2 import File, FileChunk
from fleet_proto.errors import FleetError
from fleet_proto.protocol import CHUNK_BYTES

# Receiving anything larger would disturb a measurement, so it waits its turn on the machine.
_LARGE_BYTES = 8 * 1024 * 1024


class DamagedFile(FleetError):
    pass


def cached(folders: Folders, sha256: str) -> Path:
    return folders.files / plain_name(sha256)


def find_missing(folders: Folders, hashes: Iterable[str]) -> list[str]:
    return [sha256 for sha256 in hashes if not cached(folders, sha256).exists()]


@contextlib.contextmanager
def _partial(folders: Folders) -> Iterator[tuple[IO[bytes], str]]:
    descriptor, path = tempfile.mkstemp(dir=str(folders.files), prefix="partial-")
    try:
        with open(descriptor, "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # Tells a collection that somebody is still writing it.
            yield file, path
    finally:
        remove(path)


def _keep(folders: Folders, file: IO[bytes], partial: str, sha256: str) -> None:
    file.flush()
    os.fsync(file.fileno())
    os.replace(partial, cached(folders, sha256))


async def receive(folders: Folders, turns: Turns, chunks: AsyncIterator[FileChunk]) -> None:
    """Store a file, which appears in the cache only once it is whole and has the promised hash."""
    promised, digest = "", hashlib.sha256()
    async with contextlib.AsyncExitStack() as stack:
        file, partial = stack.enter_context(_partial(folders))
        async for chunk in chunks:
            promised = promised or chunk.sha256
            if chunk.size > _LARGE_BYTES:
                await stack.enter_async_context(turns.hold_machine(chunk.login))
            digest.update(chunk.data)
            file.write(chunk.data)
        if digest.hexdigest() != promised:
            raise DamagedFile(f"a file arrived with the hash {digest.hexdigest()}, not {promised}")
        _keep(folders, file, partial, promised)


def take(folders: Folders, path: str, reserve: Callable[[str], None]) -> File:
    """Copy one of the host's own files into the cache, so that rebuilding it cannot change a run under way."""
    try:
        sha256 = sha256_of(path)
    except OSError as error:
        raise FleetError(
            f"cannot read {path} on this host: {error.strerror}", "a path after `host:` is the host's"
        ) from None
    reserve(sha256)
    if not cached(folders, sha256).exists():
        with _partial(folders) as (file, partial), open(path, "rb") as source:
            shutil.copyfileobj(source, file)
            file.flush()
            if sha256_of(partial) != sha256:
                raise FleetError(f"{path} changed while it was read", "run again when its build has finished")
            _keep(folders, file, partial, sha256)
    return File(path=os.path.basename(path), sha256=sha256, size=cached(folders, sha256).stat().st_size)


def store(folders: Folders, blocks: Iterable[bytes], reserve: Callable[[str], None]) -> File:
    digest = hashlib.sha256()
    with _partial(folders) as (file, partial):
        for block in blocks:
            digest.update(block)
            file.write(block)
        reserve(digest.hexdigest())
        _keep(folders, file, partial, digest.hexdigest())
        return File(sha256=digest.hexdigest(), size=file.tell())


def chunks_of(folders: Folders, sha256: str) -> Iterator[FileChunk]:
    with cached(folders, sha256).open("rb") as file:
        for data in iter(lambda: file.read(CHUNK_BYTES), b""):
            yield FileChunk(data=data)


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()
