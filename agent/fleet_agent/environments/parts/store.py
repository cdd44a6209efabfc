"""The store of unpacked parts. Each part is put there once, and never changes afterwards, except to gain bytecode."""

from __future__ import annotations

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Mapping, Sequence

from fleet_agent.environments.parts import archives, copies
from fleet_agent.environments.parts.manifests import Manifest, StoredPart
from fleet_agent.environments.tools import BuildInterrupted
from fleet_agent.host import file_cache
from fleet_agent.host.folders import Folders, flush_file_system, plain_name, remove
from fleet_proto.schema.agent_pb2 import Environment


def key_of(part: Environment.Part) -> str:
    """An archive's key is the start of its hash, so a run that reserves the archive also reserves its part."""
    if part.HasField("archive"):
        return plain_name(part.archive.sha256[:16])
    return hashlib.sha256(f"{part.copied.contents} {part.copied.record}".encode()).hexdigest()[:16]


def stored(
    folders: Folders, parts: Sequence[Environment.Part], threads: int, stop: threading.Event
) -> list[StoredPart]:
    """Adds the parts that the store lacks, and returns them all. Setting `stop` ends the work early."""
    folders.parts.mkdir(exist_ok=True)
    present = set(os.listdir(folders.parts))
    missing = {folders.parts / key_of(part): part for part in parts if key_of(part) not in present}
    partials = {folder: partial_of(folder) for folder in missing}
    errors: list[Exception] = []

    def check() -> None:
        if errors or stop.is_set():
            raise BuildInterrupted

    def add(folder: Path) -> None:
        part, partial = missing[folder], partials[folder]
        try:
            if part.HasField("archive"):
                archive = file_cache.cached(folders, part.archive.sha256)
                archives.unpack(archive, part.archive.path, partial, check).write(partial)
            else:
                copies.copy(part, partial, check).write(partial)
        except Exception as error:
            errors.append(error)

    try:
        with ThreadPoolExecutor(threads) as pool:
            pool.map(add, sorted(missing, key=lambda folder: -missing[folder].archive.size))
        if errors:
            raise errors[0]
        publish(partials)
    finally:
        for partial in partials.values():
            remove(partial)
    places = [folders.parts / key_of(part) for part in parts]
    return [StoredPart(part.name, folder, Manifest.read(folder)) for part, folder in zip(parts, places)]


def partial_of(folder: Path) -> Path:
    """`gc` reads a name up to its first hyphen, so a part's reservation also covers this folder."""
    return folder.with_name(f"{folder.name}-partial-{os.urandom(4).hex()}")


def publish(partials: Mapping[Path, Path]) -> None:
    """Gives finished folders their names. They are flushed first, so that a power cut cannot leave one half empty."""
    if partials:
        flush_file_system(next(iter(partials.values())))
    for folder, partial in partials.items():
        try:
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # A node of another platform may have been first.
                raise
