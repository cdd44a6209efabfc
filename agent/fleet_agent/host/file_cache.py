"""The file cache, addressed by SHA-256."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
from pathlib import Path
from typing import IO, AsyncIterator, Iterable, Iterator

from fleet_agent.host import leases, reservations
from fleet_agent.host.folders import Folders, plain_name
from fleet_agent.host.machine_lock import WaitingCalls
from fleet_proto.errors import FleetError
from fleet_proto.protocol import CHUNK_BYTES, LARGE_FILE_BYTES
from fleet_proto.schema.agent_pb2 import File, FileChunk, Needs


class DamagedFile(FleetError):
    pass


def cached(folders: Folders, sha256: str) -> Path:
    return folders.files / plain_name(sha256)


def find_missing(folders: Folders, hashes: Iterable[str]) -> list[str]:
    # List the folder, since NFS may report a file for a minute after another node has removed it.
    present = set(os.listdir(folders.files))
    return [sha256 for sha256 in hashes if plain_name(sha256) not in present]


@contextlib.contextmanager
def _partial(folders: Folders) -> Iterator[IO[bytes]]:
    """Opens a temporary file in the cache. The file is also a lease, which tells `fleet gc` that it is in use."""
    with leases.Lease(folders.files, "partial") as lease, lease.path.open("wb") as file:
        yield file


def _keep(folders: Folders, file: IO[bytes], sha256: str) -> None:
    """Renames a complete file to its hash. An existing copy stays, since other nodes may be reading it."""
    file.flush()
    os.fsync(file.fileno())
    if find_missing(folders, [sha256]):
        os.replace(file.name, cached(folders, sha256))


async def receive(folders: Folders, waiting: WaitingCalls, chunks: AsyncIterator[FileChunk]) -> None:
    """Stores an uploaded file, which appears in the cache only once it is whole and has the promised hash."""
    promised, digest, is_cached = "", hashlib.sha256(), False
    async with contextlib.AsyncExitStack() as stack:
        file = stack.enter_context(_partial(folders))
        async for chunk in chunks:
            promised = promised or chunk.sha256
            if chunk.size > LARGE_FILE_BYTES:
                await stack.enter_async_context(waiting.hold_machine(chunk.login))
                # A run sends the file to all of its nodes at once, and a shared home may lack room for so many copies.
                stack.enter_context(await leases.alone(folders.leases, f"receiving-{plain_name(promised)}"))
                is_cached = not find_missing(folders, [promised])
            if not is_cached:
                digest.update(chunk.data)
                file.write(chunk.data)
        if is_cached:
            return
        if digest.hexdigest() != promised:
            raise DamagedFile(f"a file arrived with the hash {digest.hexdigest()}, not {promised}")
        # Other files go on arriving while this one waits for the disk, which leaves `_keep` nothing to wait for.
        file.flush()
        await asyncio.get_event_loop().run_in_executor(None, os.fsync, file.fileno())
        _keep(folders, file, promised)


def take(folders: Folders, run: str, path: str) -> File:
    """Copies one of the host's own files into the cache, so that rebuilding the file cannot affect the run."""
    try:
        sha256 = sha256_of(path)
    except OSError as error:
        raise FleetError(
            f"cannot read {path} on this host: {error.strerror}", "a path after `host:` is the host's"
        ) from None
    reservations.reserve(folders, Needs(run=run, files=[sha256]))
    if find_missing(folders, [sha256]) and store(folders, run, _blocks(path)).sha256 != sha256:
        raise FleetError(f"{path} changed while it was read", "run again when its build has finished")
    return File(path=os.path.basename(path), sha256=sha256, size=cached(folders, sha256).stat().st_size)


def store(folders: Folders, run: str, blocks: Iterable[bytes]) -> File:
    """Writes a new file into the cache, reserved for the run."""
    digest = hashlib.sha256()
    with _partial(folders) as file:
        for block in blocks:
            digest.update(block)
            file.write(block)
        reservations.reserve(folders, Needs(run=run, files=[digest.hexdigest()]))
        _keep(folders, file, digest.hexdigest())
        return File(sha256=digest.hexdigest(), size=file.tell())


def chunks_of(folders: Folders, sha256: str) -> Iterator[FileChunk]:
    path = cached(folders, sha256)
    # The first release cached files in the machine's folder, where `fleet resume` may find the only copy of a trace.
    earlier = folders.machine / "files" / path.name
    return (FileChunk(data=block) for block in _blocks(earlier if earlier.exists() else path))


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    for block in _blocks(path):
        digest.update(block)
    return digest.hexdigest()


def _blocks(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")
