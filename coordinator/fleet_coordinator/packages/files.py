"""The coordinator's files, addressed by SHA-256. They are copied, downloaded, or received from a host."""

import asyncio
import hashlib
import os
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fleet_coordinator.home import Home
from fleet_coordinator.logs import log
from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import DiskCache, SharedTasks, file_stamp
from fleet_coordinator.progress import Done, Progress, Step, Working
from fleet_deploy.archives import sha256_of
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.urls import local_path

if TYPE_CHECKING:
    from fleet_coordinator.packages.downloads import Downloader

# A smaller file gets no progress line, and is quicker to hash again than to look up in the cache.
_LARGE_BYTES = 1024 * 1024
_ATTEMPTS = 3
# A file in the cache folder that lists the hash of every file that fleet has stored.
_LEDGER = "files-made"
PARTIAL_PREFIX = ".fleet-partial-"


def hash_cache(home: Home) -> DiskCache:
    """Returns the cache that maps a path or URL to the version and hash of the file that was last seen there."""
    return DiskCache(home.cache / "hashes")


def files_made(home: Home) -> set[str]:
    """Returns the hashes of all files stored since the cache was emptied, even of sdists, which no plan names."""
    try:
        return set((home.cache / _LEDGER).read_text(errors="replace").split())
    except FileNotFoundError:
        return set()


def check_hash(url: str, found: str, expected: str) -> None:
    if expected and found != expected:
        raise FleetError(
            f"wrong hash: {local_path(url) or url} has the SHA-256 {found}, not {expected}",
            "the file has changed or is damaged. If you trust it, correct or remove the hash",
        )


async def _blocks(stream: IO[bytes]) -> AsyncIterator[bytes]:
    while block := stream.read(_LARGE_BYTES):
        yield block
        await asyncio.sleep(0)


class Files:
    def __init__(
        self, home: Home, progress: Progress, measurement_lock: MeasurementLock, shared_tasks: SharedTasks
    ) -> None:
        self._folder = home.files
        self._hashes = hash_cache(home)
        self._ledger = home.cache / _LEDGER
        self._progress = progress
        self._measurement_lock = measurement_lock
        self._shared_tasks = shared_tasks
        self._downloader: Downloader | None = None

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def has(self, sha256: str) -> bool:
        """Also updates the file's mtime, so that `fleet gc` leaves the file alone while this run lasts."""
        try:
            os.utime(self.path(sha256))
        except FileNotFoundError:
            return False
        return True

    def drop_if_damaged(self, sha256: str) -> None:
        if self.has(sha256) and sha256_of(self.path(sha256)) != sha256:
            self.path(sha256).unlink()

    async def close(self) -> None:
        if self._downloader:
            await self._downloader.aclose()

    async def fetch(self, url: str, name: str, sha256: str = "", index_urls: Sequence[str] = ()) -> File:
        """Stores the file at a URL, unless a file with the given hash is already stored. A given hash must match.

        The credentials in `index_urls` are also tried for a file on the same server.
        """
        if not (sha256 and self.has(sha256)):
            found = await self._shared_tasks.run(("fetch", url), lambda: self._get(url, name, index_urls))
            check_hash(url, found, sha256)
            sha256 = found
        return File(path=name, sha256=sha256, size=self.path(sha256).stat().st_size)

    async def fetch_verified(self, url: str, name: str, sha256: str, index_urls: Sequence[str] = ()) -> File:
        """Like `fetch`, but makes sure that the file at the URL has this hash, even if such a file is stored."""
        if not sha256 or local_path(url) or self.last_hash_at(url) != sha256:
            check_hash(url, (await self.fetch(url, name, "", index_urls)).sha256, sha256)
        return await self.fetch(url, name, sha256, index_urls)

    def last_hash_at(self, url: str) -> str:
        """Returns the hash of the last download from the URL, or an empty string."""
        seen = self._hashes.get(url)
        return seen["sha256"] if seen else ""

    async def fetch_again(self, url: str, file: File, index_urls: Sequence[str]) -> None:
        check_hash(url, await self._get(url, file.path, index_urls), file.sha256)

    async def receive(self, file: File, blocks: AsyncIterator[bytes]) -> None:
        await self._store(blocks, file.path, Step.FETCHING, file.size)

    async def add(self, name: str, stream: IO[bytes], step: Step = Step.UNPACKING) -> File:
        sha256 = await self._store(_blocks(stream), name, step, 0)
        return File(path=name, sha256=sha256, size=self.path(sha256).stat().st_size)

    async def _get(self, url: str, name: str, index_urls: Sequence[str]) -> str:
        path = local_path(url)
        try:
            async with self._measurement_lock.heavy_work():
                return await (self._copy(path, name) if path else self._download(url, name, index_urls))
        except OSError as error:
            if error.filename and Path(error.filename) == path:
                raise FleetError(f"cannot read {path}: {error.strerror}", "check that file") from None
            hint = f"check the space left for {self._folder}"
            raise FleetError(f"cannot store {name}: {error.strerror}", hint) from None

    def _cached_hash(self, key: str, version: object) -> str | None:
        seen = self._hashes.get(key)
        return seen["sha256"] if version and seen and seen["version"] == version and self.has(seen["sha256"]) else None

    async def _copy(self, path: Path, name: str) -> str:
        """Makes a copy and never a hard link, since people rebuild wheels in place."""
        version, size = file_stamp(path), path.stat().st_size
        if known := self._cached_hash(str(path), version):
            return known
        with path.open("rb") as file:
            sha256 = await self._store(_blocks(file), name, Step.COPYING, size)
        if size >= _LARGE_BYTES:
            self._hashes.put(str(path), {"version": version, "sha256": sha256})
        return sha256

    async def _download(self, url: str, name: str, index_urls: Sequence[str]) -> str:
        from fleet_coordinator.packages.downloads import Downloader, Interrupted

        self._downloader = self._downloader or Downloader()
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                async with self._downloader.get(url, index_urls) as download:
                    # A nightly wheel changes while its URL stays the same, so the response's headers decide.
                    if known := self._cached_hash(url, download.version):
                        return known
                    began = time.monotonic()
                    sha256 = await self._store(download.blocks, name, Step.DOWNLOADING, download.size)
                    break
            except Interrupted:
                if attempt == _ATTEMPTS:
                    raise
                await asyncio.sleep(attempt / 2)
        self._hashes.put(url, {"version": download.version, "sha256": sha256})
        log.info(
            "downloaded", file=name, bytes=self.path(sha256).stat().st_size, seconds=round(time.monotonic() - began, 2)
        )
        return sha256

    async def _store(self, blocks: AsyncIterator[bytes], name: str, step: Step, size: int) -> str:
        digest = hashlib.sha256()
        self._folder.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=PARTIAL_PREFIX, delete=False) as file:
            try:
                async for block in blocks:
                    digest.update(block)
                    file.write(block)
                    if max(size, file.tell()) >= _LARGE_BYTES:
                        self._progress.report(Working(name, step, done_bytes=file.tell(), total_bytes=size))
                if not self.has(digest.hexdigest()):
                    file.flush()
                    await asyncio.to_thread(os.fsync, file.fileno())
                    self._ledger.parent.mkdir(parents=True, exist_ok=True)
                    with self._ledger.open("a") as ledger:
                        ledger.write(f"\n{digest.hexdigest()}\n")
                    os.replace(file.name, self.path(digest.hexdigest()))
            finally:
                Path(file.name).unlink(missing_ok=True)
                self._progress.report(Done(name))
        return digest.hexdigest()
