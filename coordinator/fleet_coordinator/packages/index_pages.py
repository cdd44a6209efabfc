"""Lists a project's files on indexes and find-links pages. uv reads the same pages, but cannot list them."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mousebender.simple import from_project_details_html
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from fleet_coordinator.packages.downloads import Downloader, Refused
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.targets import Target
from fleet_deploy.indexes.configuration import Indexes
from fleet_deploy.indexes.uv import run_uv
from fleet_proto.urls import local_path


@dataclass(frozen=True)
class Upload:
    version: Version
    # Empty for an sdist.
    tags: frozenset[Tag]
    requires_python: str = ""
    yanked: bool = False

    def fits(self, target: Target) -> bool:
        with contextlib.suppress(InvalidSpecifier):
            if not SpecifierSet(self.requires_python).contains(target.python):
                return False
        return target.rank(self.tags) is not None


# A file's name, its Requires-Python, and whether it is yanked.
Entry = tuple[str, str, bool]


def _entries(page: bytes) -> list[Entry]:
    # A find-links page may link to its own anchors, whose #fragments the parser would take for hashes.
    text = re.sub(r"#[\w-]*(?=[\"'])", "", page.decode(errors="replace"))
    files = from_project_details_html(text, "any")["files"]
    return [(file["filename"], file.get("requires-python", ""), bool(file.get("yanked"))) for file in files]


def _uploads(project: str, entries: list[Entry]) -> Iterator[Upload]:
    for name, requires_python, yanked in entries:
        with contextlib.suppress(ValueError):
            if name.endswith(".whl"):
                owner, version, _, tags = parse_wheel_filename(name)
            else:
                (owner, version), tags = parse_sdist_filename(name), frozenset()
            if owner == project:
                yield Upload(version, tags, requires_python, yanked)


async def _read(downloader: Downloader, url: str, index_urls: Sequence[str]) -> list[Entry]:
    path = local_path(url)
    if path:
        page = path / "index.html" if url.endswith("/") and (path / "index.html").exists() else path
        if page.is_dir():
            return [(file.name, "", False) for file in page.iterdir()]
        return _entries(page.read_bytes()) if page.exists() else []
    try:
        async with downloader.get(url, index_urls) as download:
            return _entries(b"".join([block async for block in download.blocks]))
    except Refused as refusal:
        # Some indexes answer 403 for a project that they lack.
        if refusal.status in (403, 404, 410):
            return []
        raise


async def _default_index(cache: Path) -> str:
    """Asks uv which index it uses when none is configured."""
    with tempfile.TemporaryDirectory(prefix="fleet-lock-") as name:
        Path(name, "nothing.in").touch()
        arguments = "pip", "compile", "nothing.in", "--emit-index-url", "--no-header", "--output-file=index.txt"
        await run_uv(*arguments, folder=Path(name), cache=cache / "uv", indexes=Indexes())
        return Path(name, "index.txt").read_text().split()[1]


async def find_uploads(project: str, cell_indexes: CellIndexes, cache: Path) -> list[Upload]:
    """Searches only the project's own index if the spec gives it one, and otherwise all indexes and find-links."""
    indexes, own_index = cell_indexes.general, cell_indexes.by_project.get(project)
    roots = [own_index] if own_index else []
    if not (own_index or indexes.no_index):
        roots = [*indexes.extra_index_urls, indexes.index_url or await _default_index(cache)]
    pages = [f"{root.rstrip('/')}/{project}/" for root in roots]
    pages += [] if own_index else [link.rstrip("/") if local_path(link) else link for link in indexes.find_links]
    async with contextlib.aclosing(Downloader()) as downloader:
        return [upload for page in pages for upload in _uploads(project, await _read(downloader, page, roots))]
