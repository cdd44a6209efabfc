"""Reads an sdist, or any archive of a source folder, as a tree."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import SourceTree
from fleet_proto.trees.contents import EXECUTABLE, LINK, PLAIN, Contents, blob_id
from fleet_proto.trees.snapshots import MOST_FILES, Files, Snapshot, finish_snapshot

# zipfile raises RuntimeError for an encrypted member, and tarfile KeyError for a hard link to nothing.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, KeyError, RuntimeError, ValueError),
)


def _members(path: Path) -> Iterator[tuple[str, int, bytes]]:
    """Yields each file's name, mode and contents."""
    if not tarfile.is_tarfile(path):
        with zipfile.ZipFile(path) as zipped:
            for entry in (entry for entry in zipped.infolist() if not entry.is_dir()):
                yield entry.filename, EXECUTABLE if entry.external_attr >> 16 & 0o100 else PLAIN, zipped.read(entry)
        return
    with tarfile.open(path) as packed:
        for member in packed:
            if member.issym():
                yield member.name, LINK, member.linkname.encode(errors="surrogateescape")
            elif file := packed.extractfile(member):
                yield member.name, EXECUTABLE if member.mode & 0o100 else PLAIN, file.read()
        # tarfile stops before the checksum at the end of a compressed file.
        while packed.fileobj.read(1 << 20):
            pass


def read_sdist(path: Path, name: str, subdirectory: str) -> Snapshot:
    def read(ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        wanted = set(ids)
        for _, _, data in _members(path):
            if (blob := blob_id(data)) in wanted:
                wanted.remove(blob)
                yield blob, data
            if not wanted:
                return

    files: Files = {}
    try:
        for member, mode, data in _members(path):
            files[posixpath.normpath(member)] = blob_id(data), mode
            if len(files) > MOST_FILES:
                raise FleetError(f"{name} has more than {MOST_FILES:,} files", "pack only what is built")
    except _DAMAGE:
        hint = "check that it is whole, and not a web page such as a login form"
        raise FleetError(f"{name} is not an sdist: it is no readable tar or zip archive", hint) from None
    if outside := next((member for member in files if member.startswith(("/", "../"))), None):
        raise FleetError(f"{name} has a file outside its own folder: {outside}", "do not trust it")
    folders = {str(folder) for member in files for folder in PurePosixPath(member).parents}
    if both := min(folders & files.keys(), default=None):
        raise FleetError(f"{name} has {both} both as a file and as a folder", "pack it again")
    # macOS adds these when it packs a folder.
    files = {member: entry for member, entry in files.items() if not member.startswith(("__MACOSX/", "._"))}
    if len({member.partition("/")[0] for member in files}) == 1 and all("/" in member for member in files):
        files = {member.partition("/")[2]: entry for member, entry in files.items()}
    contents = Contents()
    contents.add_reader(read, (blob for blob, _ in files.values()))
    return finish_snapshot(SourceTree(subdirectory=subdirectory), files, contents)
