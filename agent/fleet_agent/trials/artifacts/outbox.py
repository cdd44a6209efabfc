"""Files that a trial has written go into the file cache, where the coordinator fetches them."""

from __future__ import annotations

import asyncio
import contextlib
import glob
import gzip
import os
import zlib
from pathlib import Path
from typing import IO, Iterator

from fleet_agent.host import file_cache
from fleet_agent.trials.executions import Site
from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import CollectedFiles, Event, File

_MOST_FILES = 1000
_MOST_BYTES = 2 << 30
_BLOCK_BYTES = 1 << 20
# A file system dates files by a clock that ticks, or by its server's.
_SLACK_SECONDS = 1


class LeftOut(Exception):
    """Its text follows a file's name."""


def _blocks(source: IO[bytes] | gzip.GzipFile) -> Iterator[str]:
    """In whole lines, where there are any."""
    for block in iter(lambda: source.read(_BLOCK_BYTES) + source.readline(_BLOCK_BYTES), b""):
        yield block.decode(errors="surrogateescape")


def _masked(source: IO[bytes] | gzip.GzipFile, secrets: Secrets, is_trace: bool) -> Iterator[bytes]:
    """Text gets placeholders for secrets. Any other file would break if it did."""
    is_text, before = None, ""
    for text in _blocks(source):
        is_text = "\0" not in text if is_text is None else is_text
        if is_text:
            text = secrets.mask_known(text)
        elif is_trace:
            # The database that nsys writes lists every variable.
            text = secrets.blank_out(text)
        elif secrets.are_in(before + text):
            raise LeftOut("holds a secret, and is no text in which it could be masked")
        before = text[-4096:]
        yield text.encode(errors="surrogateescape")


def _is_gzip_with_secret(path: Path, secrets: Secrets) -> bool:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as unpacked:
        return any(secrets.mask_known(text) != text for text in _blocks(unpacked))
    return False


def _packed(blocks: Iterator[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(3, wbits=16 + zlib.MAX_WBITS)
    yield from map(packer.compress, blocks)
    yield packer.flush()


def _bounded(blocks: Iterator[bytes], room: int) -> Iterator[bytes]:
    for block in blocks:
        room -= len(block)
        if room < 0:
            raise LeftOut("is too large to bring back")
        yield block


async def keep(site: Site, path: Path, name: str, room: int, packed: bool = False) -> File:
    def store() -> File:
        try:
            repacked = _is_gzip_with_secret(path, site.secrets)
            with gzip.open(path) if repacked else path.open("rb") as source:
                blocks = _masked(source, site.secrets, is_trace=packed)
                blocks = _packed(blocks) if packed or repacked else blocks
                return file_cache.store(site.folders, site.run, _bounded(blocks, room))
        except OSError as error:
            raise LeftOut(f"could not be copied: {error.strerror or error}") from None
        except (EOFError, zlib.error):
            raise LeftOut("holds a secret, and is too damaged for it to be masked") from None

    file = await asyncio.get_event_loop().run_in_executor(None, store)
    file.path = as_text(site.secrets.mask(name))
    return file


def _written(site: Site, pattern: str, since: float) -> Iterator[tuple[str, Path]]:
    """With its name among the collected. A folder stands for all that is in it."""
    is_hosts = pattern.startswith(("/", "~/"))
    start = site.login.expand_path("~/") if pattern.startswith("~/") else "/" if is_hosts else str(site.folder)
    rest = pattern[2:] if pattern.startswith("~/") else pattern.lstrip("/")
    for found in sorted(glob.iglob(os.path.join(glob.escape(start), rest), recursive=True)):
        for path in sorted(Path(found).rglob("*")) if os.path.isdir(found) else [Path(found)]:
            if os.path.isfile(path) and path.stat().st_mtime >= since - _SLACK_SECONDS:
                yield "/".join(part for part in Path(os.path.relpath(path, start)).parts if part != ".."), path


async def collect(site: Site, since: float, has_failed: bool) -> None:
    collected, seen = CollectedFiles(cell=site.trial.cell), set()
    for pattern in site.trial.recipe.collect:
        written = dict(await asyncio.get_event_loop().run_in_executor(None, list, _written(site, pattern, since)))
        if not (written or has_failed):
            collected.problems.append(f"found nothing that the trial wrote for {pattern}")
        for name in (name for name in written if name not in seen):
            seen.add(name)
            room = _MOST_BYTES - sum(file.size for file in collected.files)
            try:
                if len(seen) <= _MOST_FILES:
                    collected.files.append(await keep(site, written[name], name, room))
            except LeftOut as reason:
                collected.problems.append(as_text(site.secrets.mask(f"left out {name}, which {reason}")))
    if len(seen) > _MOST_FILES:
        collected.problems.append(f"brought back only {_MOST_FILES:,} of {len(seen):,} files")
    site.emit(Event(collected=collected))
