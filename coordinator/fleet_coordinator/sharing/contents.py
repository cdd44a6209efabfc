"""Which of a run's files go into an archive, and how each is masked."""

import contextlib
import gzip
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import webencodings

from fleet_coordinator.privacy.files import is_for_credentials, masked_file
from fleet_coordinator.privacy.scanner import is_private_key, learn_tokens
from fleet_coordinator.traces.files import open_decompressed
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import StoredRun

# A larger file is taken for data. Searching it for new secrets would be slow, and would mistake ids for tokens.
_MAX_SEARCHED_BYTES = 1 << 20
_MAX_KEY_BYTES = 128 << 10
_BLOCK_CHARACTERS = 1 << 20
_TAR = re.compile(r"\.(tar(\.\w+)?|tgz)$")

Mask = Callable[[str], str]


def holds_credentials(file: File, folder: Path) -> bool:
    """Returns whether a file is a credentials file, a private key, or a zip or tar file with a credentials file."""
    path = folder / file.sha256
    if is_for_credentials(file.path):
        return True
    with contextlib.suppress(OSError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError):
        if file.path.endswith(".zip"):
            with zipfile.ZipFile(path) as zipped:
                return any(map(is_for_credentials, zipped.namelist()))
        if _TAR.search(file.path):
            with tarfile.open(path) as packed:
                return any(is_for_credentials(member.name) for member in packed)
        return file.size <= _MAX_KEY_BYTES and is_private_key(path.read_bytes())
    return False


def withhold_credentials(runs: Sequence[StoredRun], folder: Path) -> list[str]:
    """Removes credentials files from the records, since even a hash confirms a guess. Returns their paths."""

    @cache
    def is_withheld(path: str, sha256: str, size: int) -> bool:
        return holds_credentials(File(path=path, sha256=sha256, size=size), folder)

    withheld = set()
    for stored in runs:
        shipped = [cell.recipe.files for plan in stored.plans for cell in plan.cells]
        collected = [each.event.collected.files for each in stored.events]
        needed = {file.path for files in shipped for file in files if is_withheld(file.path, file.sha256, file.size)}
        stored.run.withheld_files[:] = sorted({*stored.run.withheld_files, *needed})
        for files in (*shipped, *collected):
            for index, file in reversed(list(enumerate(files))):
                if is_withheld(file.path, file.sha256, file.size):
                    withheld.add(file.path)
                    del files[index]
    return sorted(withheld)


def mask_for_input(file: File, secrets: Secrets) -> Mask:
    """Returns the mask for the user's own code or data, which must still work afterwards."""

    def mask(text: str) -> str:
        is_searched = file.size <= _MAX_SEARCHED_BYTES and "\0" not in text
        return masked_file(file.path, text, secrets) if is_searched else secrets.mask_data(text)

    return mask


def mask_for_output(file: File, secrets: Secrets) -> Mask:
    """Returns the mask for a file that a trial wrote, such as a trace or a collected file."""

    def mask(text: str) -> str:
        if "\0" in text:
            return secrets.blank_out(text)
        if file.size > _MAX_SEARCHED_BYTES or file.path.endswith(".gz"):
            return secrets.mask_known(text)
        learn_tokens(text, secrets)
        return secrets.mask(text)

    return mask


def masked_copy(path: Path, folder: Path, masks: Sequence[Mask]) -> Path | None:
    """Writes a masked copy of a file into `folder`, in the file's own encoding, and returns the copy's path.

    Returns `path` if there is nothing to mask, and None for a binary file that masking would break.
    """
    with open_decompressed(path) as file:
        _, encoding = webencodings.decode(file.read(2), "utf-8")
    # Search the raw bytes of every file, since binary data may start like UTF-16 by chance.
    result = _rewrite(path, folder / path.name, masks, "utf-8", "surrogateescape")
    if result == path and encoding.name != "utf-8":
        return _rewrite(path, folder / path.name, masks, encoding.name, "replace")
    return result


def _rewrite(path: Path, copy: Path, masks: Sequence[Mask], encoding: str, errors: str) -> Path | None:
    is_changed, is_text = False, True
    with io.TextIOWrapper(open_decompressed(path), encoding, errors, newline="\n") as source, copy.open("wb") as file:
        target = gzip.GzipFile("", "wb", 3, file, mtime=0) if isinstance(source.buffer, gzip.GzipFile) else file
        with target, contextlib.suppress(EOFError, zlib.error, gzip.BadGzipFile):
            # Each block runs to the end of a line, so that no secret is cut in two.
            while block := source.read(_BLOCK_CHARACTERS) + source.readline(_BLOCK_CHARACTERS):
                masked = block
                for mask in masks:
                    masked = mask(masked)
                is_changed |= masked != block
                is_text &= "\0" not in block
                if is_text:
                    target.write(masked.encode(encoding, errors))
    if is_changed and is_text:
        return copy
    copy.unlink()
    return None if is_changed else path
