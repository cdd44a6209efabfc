"""Which of the stored packages could be fetched again, so that `fleet gc` may remove them."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterable, Sequence

from packaging.version import InvalidVersion, Version

from fleet_coordinator.home import Home
from fleet_coordinator.packages.downloads import Downloader, Refused
from fleet_coordinator.packages.files import hash_notes
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.progress import Progress
from fleet_deploy.indexes.configuration import configured_indexes, with_userinfo
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secret_places import PLACEHOLDER
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import from_table

_AT_ONCE = 6
_ANSWER_SECONDS = 10

# A wheel's address, and the SHA-256 that it had there.
Origin = tuple[str, str]


def origin_of(package: Package) -> Origin:
    return package.origin, package.wheel.sha256


def published(packages: Iterable[Package], cell: Cell) -> list[Package]:
    """The releases from an index's server. Folders, find-links pages, and nightly and local builds do not last."""
    linking = set(map(_server, CellIndexes.from_settings(from_table(cell.settings)).general.find_links))
    return [
        package
        for package in packages
        if not package.kept and package.origin.startswith(("http://", "https://"))
        if _server(package.origin) not in linking and _is_release(package.version)
    ]


def stored_index_urls(cell: Cell) -> list[str]:
    """Without the credentials that only a placeholder stands for."""
    urls = CellIndexes.from_settings(from_table(cell.settings)).urls
    return [with_userinfo(url, "") if PLACEHOLDER.search(url) else url for url in urls]


def _is_release(text: str) -> bool:
    try:
        version = Version(text)
    except InvalidVersion:
        return False
    return not (version.is_devrelease or version.local)


def _server(url: str) -> str:
    """With its port. A stored address may have a placeholder for its credentials, which urlsplit would refuse."""
    return url.partition("://")[2].partition("/")[0].rpartition("@")[2]


async def still_served(
    origins: Iterable[Origin], index_urls: Sequence[str], home: Home, progress: Progress
) -> set[Origin]:
    """Those whose servers have the very same bytes now. Nothing is written, since the disk may be full."""
    indexes, notes = configured_indexes(), hash_notes(home)
    turns, silent_servers = asyncio.Semaphore(_AT_ONCE), set[str]()
    served: set[Origin] = set()

    async def hash_at(url: str) -> str:
        async with asyncio.timeout(_ANSWER_SECONDS) as limit, downloader.get(url, index_urls) as answer:
            limit.reschedule(None)
            note = notes.get(url)
            if answer.version and note and note["version"] == answer.version:
                return str(note["sha256"])
            digest = hashlib.sha256()
            async for block in answer.blocks:
                digest.update(block)
            return digest.hexdigest()

    async def ask(url: str, sha256: str) -> None:
        async with turns:
            if _server(url) not in silent_servers:
                progress.show("coordinator", "asking the indexes which packages they still have")
                try:
                    if await hash_at(url) == sha256:
                        served.add((url, sha256))
                except Refused:
                    pass
                except (FleetError, TimeoutError):
                    silent_servers.add(_server(url))

    if not indexes.is_offline:
        async with contextlib.aclosing(Downloader()) as downloader:
            # The credentials in an address are not stored, and a wrong password may lock an account.
            await asyncio.gather(*(ask(*origin) for origin in origins if "@" not in origin[0].split("/")[2]))
        progress.clear("coordinator")
    return served
