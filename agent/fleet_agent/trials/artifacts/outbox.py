"""Sends back files that a trial has written, with their secrets masked."""

from __future__ import annotations

import asyncio
import contextlib
import glob
import gzip
import os
import zlib
from pathlib import Path
from typing import IO, Iterator

from fleet_agent.trials.context import TrialContext
from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import CollectedFiles, Event, File

_MOST_FILES = 1000
_MOST_BYTES = 2 << 30
_BLOCK_BYTES = 1 << 20
# A file's time may be slightly early: file systems use a coarse clock, or that of a file server.
_SLACK_SECONDS = 1


class LeftOut(Exception):
    """A file cannot be sent back. The message continues a sentence that starts with the file's name."""


def _blocks(source: IO[bytes] | gzip.GzipFile) -> Iterator[str]:
    """Yields blocks that end at a line's end where possible, so that no secret is split between two blocks."""
    for block in iter(lambda: source.read(_BLOCK_BYTES) + source.readline(_BLOCK_BYTES), b""):
        yield block.decode(errors="surrogateescape")


def _masked(source: IO[bytes] | gzip.GzipFile, secrets: Secrets, is_trace: bool) -> Iterator[bytes]:
    """Replaces the secrets in a text file by placeholders. A binary file would break, so it is left out instead."""
    is_text, before = None, ""
    for text in _blocks(source):
        is_text = "\0" not in text if is_text is None else is_text
        if is_text:
            text = secrets.mask_known(text)
        elif is_trace:
            # The database of nsys lists every variable. Blanking keeps the length, and so the database readable.
            text = secrets.blank_out(text)
        elif secrets.occur_in(before + text):
            raise LeftOut("holds a secret, and is no text in which it could be masked")
        before = text[-4096:]
        yield text.encode(errors="surrogateescape")


def _is_gzip_with_secret(path: Path, secrets: Secrets) -> bool:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as unpacked:
        return any(secrets.mask_known(text) != text for text in _blocks(unpacked))
    return False


def _gzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(3, wbits=16 + zlib.MAX_WBITS)
    yield from map(packer.compress, blocks)
    yield packer.flush()


def _bounded(blocks: Iterator[bytes], room: int) -> Iterator[bytes]:
    for block in blocks:
        room -= len(block)
        if room < 0:
            raise LeftOut("is too large to bring back")
        yield block


async def send_back(context: TrialContext, path: Path, name: str, room: int, is_trace: bool = False) -> File:
    """Returns the file to the coordinator, masked and of at most `room` bytes. A trace is also gzipped."""

    def blocks() -> Iterator[bytes]:
        is_gzip = _is_gzip_with_secret(path, context.secrets)
        with gzip.open(path) if is_gzip else path.open("rb") as source:
            masked = _masked(source, context.secrets, is_trace)
            yield from _bounded(_gzipped(masked) if is_trace or is_gzip else masked, room)

    try:
        return await context.job.return_file(context.secrets.mask(name), blocks())
    except OSError as error:
        raise LeftOut(f"could not be copied: {error.strerror or error}") from None
    except (EOFError, zlib.error):
        raise LeftOut("holds a secret, and is too damaged for it to be masked") from None


def _files_written(context: TrialContext, pattern: str, since: float) -> Iterator[tuple[str, Path]]:
    """Yields the name and path of each matching file written after `since`. A folder matches all that is in it."""
    is_on_host = pattern.startswith(("/", "~/"))
    start = context.login.expand_path("~/") if pattern.startswith("~/") else "/" if is_on_host else str(context.folder)
    rest = pattern[2:] if pattern.startswith("~/") else pattern.lstrip("/")
    for found in sorted(glob.iglob(os.path.join(glob.escape(start), rest), recursive=True)):
        for path in sorted(Path(found).rglob("*")) if os.path.isdir(found) else [Path(found)]:
            if os.path.isfile(path) and path.stat().st_mtime >= since - _SLACK_SECONDS:
                yield "/".join(part for part in Path(os.path.relpath(path, start)).parts if part != ".."), path


async def collect(context: TrialContext, since: float, has_failed: bool) -> None:
    """Sends back the files that match the recipe's `collect` patterns."""
    collected, seen = CollectedFiles(cell=context.trial.cell), set()
    for pattern in context.trial.recipe.collect:
        found = _files_written(context, pattern, since)
        written = dict(await asyncio.get_event_loop().run_in_executor(None, list, found))
        if not (written or has_failed):
            collected.problems.append(f"found nothing that the trial wrote for {pattern}")
        for name in (name for name in written if name not in seen):
            seen.add(name)
            room = _MOST_BYTES - sum(file.size for file in collected.files)
            try:
                if len(seen) <= _MOST_FILES:
                    collected.files.append(await send_back(context, written[name], name, room))
            except LeftOut as reason:
                collected.problems.append(as_text(context.secrets.mask(f"left out {name}, which {reason}")))
    if len(seen) > _MOST_FILES:
        collected.problems.append(f"brought back only {_MOST_FILES:,} of {len(seen):,} files")
    context.job.emit(Event(collected=collected))
