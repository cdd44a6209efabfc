"""Where the contents of a tree's files can be read."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Callable, Iterable, Iterator

from fleet_proto.trees.git import LocalGit

PLAIN, EXECUTABLE, LINK, SUBMODULE = 0o100644, 0o100755, 0o120000, 0o160000

_MOST_HELD_BYTES = 64 << 20

# Yields the id and the contents of those of the given blobs that it can read.
Reader = Callable[[Iterable[str]], Iterator["tuple[str, bytes]"]]


def blob_id(data: bytes) -> str:
    """Returns git's id for a file, so that a commit and a working tree share their blobs."""
    digest = hashlib.sha1(b"blob %d\0" % len(data))
    digest.update(data)
    return digest.hexdigest()


def read_file(path: Path) -> bytes:
    """As in git, a link's contents are its target's name."""
    return os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()


class Contents:
    def __init__(self) -> None:
        self._files: dict[str, Path] = {}
        # Copies of the files that git lacks, so that editing one while a run lasts does no harm.
        self._held: dict[str, bytes] = {}
        self._held_bytes = 0
        self._readers: list[tuple[Reader, set[str]]] = []

    def add_file(self, path: Path) -> tuple[str, int]:
        """Returns the file's id and mode."""
        data = read_file(path)
        blob = blob_id(data)
        self._files[blob] = path
        if self._held_bytes + len(data) <= _MOST_HELD_BYTES and not self.is_in_git(blob):
            self._held[blob] = data
            self._held_bytes += len(data)
        return blob, LINK if path.is_symlink() else EXECUTABLE if path.stat().st_mode & 0o100 else PLAIN

    def add_reader(self, reader: Reader, ids: Iterable[str]) -> None:
        self._readers.append((reader, set(ids)))

    def add_repository(self, repository: LocalGit, ids: Iterable[str]) -> None:
        self.add_reader(repository.blobs, ids)

    def is_in_git(self, blob: str) -> bool:
        return any(blob in ids for _, ids in self._readers)

    def read(self, ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Leaves out the blobs that cannot be read, such as that of a file which has changed since it was added."""
        wanted = set(ids)
        for blob in sorted(wanted & self._files.keys()):
            with contextlib.suppress(OSError):
                data = self._held[blob] if blob in self._held else read_file(self._files[blob])
                if blob_id(data) == blob:
                    wanted.remove(blob)
                    yield blob, data
        for reader, own in self._readers:
            if wanted & own:
                yield from reader(sorted(wanted & own))
                wanted -= own
