"""Finds the stored packages that could be downloaded again, which `fleet gc` may therefore remove."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterable, Sequence

from packaging.version import InvalidVersion, Version

from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_coordinator.home import Home
from fleet_coordinator.packages.downloads import Downloader, Refused
from fleet_coordinator.packages.files import hash_cache
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.progress import Done, Progress, Step, Working
from fleet_deploy.indexes.configuration import configured_indexes, with_userinfo
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secret_spans import PLACEHOLDER
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import from_table

_MAX_PARALLEL = 6
_RESPONSE_TIMEOUT_SECONDS = 10

# A wheel's URL and its SHA-256.
Origin = tuple[str, str]


def origin_of(package: Package) -> Origin:
    return package.origin, package.wheel.sha256


def published(packages: Iterable[Package], cell: Cell) -> list[Package]:
    """Returns the releases that came from an index server. Folders, find-links pages and nightly builds may vanish."""
    find_links_servers = set(map(_server, CellIndexes.from_settings(from_table(cell.settings)).general.find_links))
    return [
        package
        for package in packages
        if not package.kept and package.origin.startswith(("http://", "https://"))
        if _server(package.origin) not in find_links_servers
        if is_conda(package) or _is_release(package.version)
    ]


def stored_index_urls(cell: Cell) -> list[str]:
    """Returns the URLs of a cell's indexes, without the credentials that were masked."""
    urls = CellIndexes.from_settings(from_table(cell.settings)).urls
    return [with_userinfo(url, "") if PLACEHOLDER.search(url) else url for url in urls]


def _is_release(text: str) -> bool:
    try:
        version = Version(text)
    except InvalidVersion:
        return False
    return not (version.is_devrelease or version.local)


def _server(url: str) -> str:
    """Returns a URL's host and port. urlsplit would reject the placeholder that a stored URL has for credentials."""
    return url.partition("://")[2].partition("/")[0].rpartition("@")[2]


async def still_served(
    origins: Iterable[Origin], index_urls: Sequence[str], home: Home, progress: Progress
) -> set[Origin]:
    """Returns the origins whose URL still has the same hash. Writes nothing, since the disk may be full."""
    indexes, hashes = configured_indexes(), hash_cache(home)
    slots, unreachable = asyncio.Semaphore(_MAX_PARALLEL), set[str]()
    served: set[Origin] = set()

    async def hash_at(url: str) -> str:
        async with asyncio.timeout(_RESPONSE_TIMEOUT_SECONDS) as limit, downloader.get(url, index_urls) as download:
            limit.reschedule(None)
            seen = hashes.get(url)
            if download.version and seen and seen["version"] == download.version:
                return str(seen["sha256"])
            digest = hashlib.sha256()
            async for block in download.blocks:
                digest.update(block)
            return digest.hexdigest()

    async def ask(url: str, sha256: str) -> None:
        async with slots:
            if _server(url) not in unreachable:
                progress.report(Working("coordinator", Step.CHECKING_INDEXES))
                try:
                    if await hash_at(url) == sha256:
                        served.add((url, sha256))
                except Refused:
                    pass
                except (FleetError, TimeoutError):
                    unreachable.add(_server(url))

    if not indexes.is_offline:
        async with contextlib.aclosing(Downloader()) as downloader:
            # Skip URLs with credentials: the password is not stored, and a wrong one may lock the account.
            await asyncio.gather(*(ask(*origin) for origin in origins if "@" not in origin[0].split("/")[2]))
        progress.report(Done("coordinator"))
    return served
