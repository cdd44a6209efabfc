"""The file cache, addressed by SHA-256."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from typing import IO, AsyncIterator, Callable, Iterable, Iterator

from fleet_agent.host import leases
from fleet_agent.host.folders import Folders, plain_name
from fleet_agent.host.turns import Turns
from fleet_proto.errors import FleetError
from fleet_proto.protocol import CHUNK_BYTES
from fleet_proto.schema.agent_pb2 import File, FileChunk

# Receiving anything larger would disturb a measurement, so it waits its turn on the machine.
_LARGE_BYTES = 8 * 1024 * 1024


class DamagedFile(FleetError):
    pass


def cached(folders: Folders, sha256: str) -> Path:
    return folders.files / plain_name(sha256)


def find_missing(folders: Folders, hashes: Iterable[str]) -> list[str]:
    """By a listing, since NFS may remember a file for a minute after another node has removed it."""
    present = set(os.listdir(folders.files))
    return [sha256 for sha256 in hashes if plain_name(sha256) not in present]


@contextlib.contextmanager
def _partial(folders: Folders) -> Iterator[tuple[IO[bytes], Path]]:
    """It is a lease, which tells a collection that somebody is still writing it."""
    with leases.Lease(folders.files, "partial") as lease, lease.path.open("wb") as file:
        yield file, lease.path


def _keep(folders: Folders, file: IO[bytes], partial: Path, sha256: str) -> None:
    """A copy that came first stays, since replacing it would break the reads of other nodes."""
    file.flush()
    os.fsync(file.fileno())
    if find_missing(folders, [sha256]):
        os.replace(partial, cached(folders, sha256))


async def receive(folders: Folders, turns: Turns, chunks: AsyncIterator[FileChunk]) -> None:
    """Store a file, which appears in the cache only once it is whole and has the promised hash."""
    promised, digest, is_there = "", hashlib.sha256(), False
    async with contextlib.AsyncExitStack() as stack:
        file, partial = stack.enter_context(_partial(folders))
        async for chunk in chunks:
            promised = promised or chunk.sha256
            if chunk.size > _LARGE_BYTES:
                await stack.enter_async_context(turns.hold_machine(chunk.login))
                # A run on many nodes sends it to all at once, and their home may not hold that many copies.
                stack.enter_context(await leases.alone(folders.leases, f"receiving-{plain_name(promised)}"))
                is_there = not find_missing(folders, [promised])
            if not is_there:
                digest.update(chunk.data)
                file.write(chunk.data)
        if is_there:
            return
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
    if find_missing(folders, [sha256]):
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
    path = cached(folders, sha256)
    # A round that the first release's agent finished alone left its traces in the machine's folder.
    earlier = folders.machine / "files" / path.name
    with (earlier if earlier.exists() else path).open("rb") as file:
        for data in iter(lambda: file.read(CHUNK_BYTES), b""):
            yield FileChunk(data=data)


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()
