"""The Python projects in a folder, by their .dist-info or .egg-info, and the files that each has installed."""

from __future__ import annotations

import base64
import contextlib
import csv
import email.parser
import glob
import os
import re
from pathlib import Path
from typing import Iterator, NamedTuple

from fleet_agent.environments.existing.digests import combined, digest_of, looks_untouched, tells_the_build
from fleet_proto.conda_names import normalised


class Metadata(NamedTuple):
    name: str
    version: str
    requires: list[str]


class ListedFile(NamedTuple):
    # Relative to the folder that holds the metadata. Scripts and data begin with "../".
    path: str
    # As RECORD has them, or "" and -1.
    digest: str = ""
    size: int = -1


def distributions_in(folder: Path | str) -> list[Distribution]:
    names = []
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(folder))
    suffixes = ".dist-info", ".egg-info", "EGG-INFO"
    return [Distribution(Path(folder, name)) for suffix in suffixes for name in names if name.endswith(suffix)]


def files_below(path: str) -> Iterator[str]:
    """Yields the path itself if it is no folder. A link to a folder counts as a file."""
    if os.path.islink(path) or os.path.isfile(path):
        yield path
        return
    for parent, folders, names in os.walk(path):
        yield from (f"{parent}/{name}" for name in names)
        yield from (f"{parent}/{name}" for name in folders if os.path.islink(f"{parent}/{name}"))


def text_of(path: Path) -> str:
    """Returns "" for a file that cannot be read."""
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    return ""


class Distribution:
    def __init__(self, record: Path) -> None:
        self.record = record
        self.folder = record.parent
        self._files: list[ListedFile] | None = None

    def metadata(self) -> Metadata | None:
        text = self._metadata_text().encode(errors="replace").decode()
        headers = email.parser.HeaderParser().parsestr(text.partition("\n\n")[0])
        if not (headers["Name"] and headers["Version"]):
            return None
        requires = headers.get_all("Requires-Dist") or list(self._egg_requirements())
        return Metadata(normalised(headers["Name"]), headers["Version"], [" ".join(each.split()) for each in requires])

    def _metadata_text(self) -> str:
        return text_of(self.record / "METADATA") or text_of(self.record / "PKG-INFO") or text_of(self.record)

    def _egg_requirements(self) -> Iterator[str]:
        """Converts requires.txt, whose sections are headed [EXTRA:MARKER]."""
        conditions: list[str] = []
        for line in filter(None, map(str.strip, text_of(self.record / "requires.txt").splitlines())):
            if line.startswith("["):
                extra, _, marker = line.strip("[]").partition(":")
                conditions = [each for each in (marker and f"({marker})", extra and f'extra == "{extra}"') if each]
            else:
                yield f"{line}; {' and '.join(conditions)}" if conditions else line

    @property
    def is_in_place(self) -> bool:
        """Whether the project is used where it lies, as after `setup.py develop`, so that a copy needs only a path."""
        is_listed = any((self.record / name).exists() for name in ("RECORD", "installed-files.txt"))
        return not is_listed and not self.folder.name.endswith(("site-packages", "dist-packages"))

    def files(self) -> list[ListedFile]:
        if self._files is None:
            self._files = [] if self.is_in_place else list(self._recorded()) or list(map(ListedFile, self._found()))
        return self._files

    def _recorded(self) -> Iterator[ListedFile]:
        with contextlib.suppress(csv.Error):
            for row in filter(None, csv.reader(text_of(self.record / "RECORD").splitlines())):
                path, digest, size = (*row, "", "")[:3]
                if path.startswith(("/", ".")) or "/../" in path:
                    path = os.path.relpath(self.folder / path, self.folder)
                digest = digest[7:].rstrip("=") if digest.startswith("sha256=") else ""
                yield ListedFile(path, digest, int(size) if size.isdecimal() else -1)

    def _found(self) -> list[str]:
        """Lists the files of a project that has no RECORD."""
        listed = [str(self.record / line) for line in text_of(self.record / "installed-files.txt").splitlines()]
        files = [path for path in listed if os.path.isfile(path)]
        if not files:
            guess = re.split(r"[-.]", self.record.name)[0]
            names = text_of(self.record / "top_level.txt").split() or {guess, guess.lower()}
            stems = [glob.escape(str(self.folder / name)) for name in names if name.replace("/", "_").isidentifier()]
            tops = [top for stem in stems for end in ("", ".py", ".so", ".*.so") for top in glob.glob(stem + end)]
            files = [path for top in tops for path in files_below(top)]
        return sorted({os.path.relpath(path, self.folder) for path in (*files, *files_below(str(self.record)))})

    def contents(self) -> str:
        """Returns the hash for `Installation.contents`. Scripts are left out, since they name their interpreter."""
        if self.is_in_place:
            return combined([str(self.folder), self._metadata_text()])
        installed, folder, lines = 0.0, str(self.folder), []
        with contextlib.suppress(OSError):
            installed = (self.record / "RECORD").stat().st_mtime
        for path, digest, size in self.files():
            if tells_the_build(path) and not path.startswith("../"):
                if not (digest and looks_untouched(f"{folder}/{path}", size, installed)):
                    hashed = bytes.fromhex(digest_of(f"{folder}/{path}"))
                    digest = base64.urlsafe_b64encode(hashed).decode().rstrip("=")
                lines.append(f"{path} {digest}")
        return combined(lines)
