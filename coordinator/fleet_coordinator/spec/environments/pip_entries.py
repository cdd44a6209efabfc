"""Collects a file's pip packages, and what must be said of those that lay in a folder of another machine."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_coordinator.spec.environments.listing import LockedFile, PipEntry, Platform
from fleet_coordinator.spec.environments.pasted import Pasted
from fleet_coordinator.spec.environments.platforms import holds, selects
from fleet_coordinator.spec.settings.requirements import Request, Requests, add_line
from fleet_coordinator.spec.values import Field
from fleet_coordinator.wording.names import listed

NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
VERSION = r"v?\d[A-Za-z0-9._+!-]*"


def release(file: Pasted, line: int, name: str, version: str, files: Iterable[LockedFile] = ()) -> PipEntry:
    """Returns the entry for one version from an index."""
    if not (re.fullmatch(NAME, name) and re.fullmatch(VERSION, version)):
        raise file.unreadable(line, f"{name} {version}", "a package and its version", "mend or remove it")
    name, files = canonicalize_name(name), tuple(files)
    try:
        requirement = str(Requirement(f"{name}=={version}"))
    except InvalidRequirement:
        # Linux distributions give versions such as 1.1build1, which only `===` accepts.
        requirement = f"{name}==={version}"
    hashes = frozenset(each.sha256 for each in files)
    request = Request(requirements=(requirement,), hashes=frozenset() if "" in hashes else hashes)
    return PipEntry(name, version, request, files, line=line)


def filename_in(url: str) -> str:
    return unquote(re.split(r"[?#]", url)[0].rpartition("/")[2])


def from_line(file: Pasted, line: int, text: str) -> PipEntry:
    """Reads one of pip's requirement lines, which has no marker."""
    requests = Requests()
    try:
        add_line(Field(text, file.where(line), (), file.folder), text, file.folder, requests, "")
    except (ValueError, OSError):
        raise file.unreadable(line, text, "a requirement", "check its URL or path") from None
    ((name, request),) = requests.by_project.items()
    pins = (re.fullmatch(r"[^=<>~!]+===?([^,*]+)", each) for each in request.requirements)
    versions = [*(each.version for each in request.wheels), *(pin[1] for pin in pins if pin)]
    return PipEntry(name, next(iter(versions), ""), request, line=line)


def local_location(location: str, folder: Path) -> Path | None:
    """Returns the path of a location on a disk, without any extras or fragment, or None for a remote location."""
    location = re.sub(r"(\[[\w\s,.-]*\])?(#(egg|subdirectory|sha256|md5)=.*)?$", "", location, count=1)
    if re.match(r"(git\+)?file:", location):
        path = unquote(re.sub(r"^(git\+)?file:(//(localhost)?)?", "", location))
        return folder / (path.partition("@")[0] if location.startswith("git+") else path)
    return None if re.match(r"[\w+]+://|git[+@]|host:", location) else folder / os.path.expanduser(location)


def is_installable(path: Path) -> bool:
    return any(map(os.path.isfile, (path, path / "pyproject.toml", path / "setup.py")))


@dataclass(frozen=True)
class _Conditional:
    entry: PipEntry
    file: Pasted
    marker: str
    selector: str


@dataclass
class PipEntries:
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    omitted: dict[str, str] = field(default_factory=dict)
    _entries: list[_Conditional] = field(default_factory=list)
    # The packages whose own file or folder is missing, so that they come from an index, by the name of the file.
    _from_index: dict[str, list[PipEntry]] = field(default_factory=dict)

    def add(self, file: Pasted, entry: PipEntry | None, marker: str = "", selector: str = "") -> None:
        # Debian's venvs list pkg-resources 0.0.0, which is part of setuptools and is on no index.
        if entry and (entry.name, entry.version) != ("pkg-resources", "0.0.0"):
            self._entries.append(_Conditional(entry, file, marker, selector))

    def located(self, file: Pasted, line: int, name: str, version: str, location: str) -> PipEntry | None:
        """Returns the entry for a folder, a file or a URL. One that this machine lacks is noted as an omission."""
        path = local_location(location, file.folder)
        if path and not (is_installable(path) or (location.startswith("git+") and os.path.isdir(path))):
            self.omit(file, line, name, version, f"comes from {location}, which is no project on this machine")
            return None
        entry = from_line(file, line, location if path or "://" in location else f"-e {location}")
        if name and entry.request.source:
            source = replace(entry.request.source, name=canonicalize_name(name))
            return PipEntry(source.name, version, Request(source=source), line=line)
        return entry

    def omit(self, file: Pasted, line: int, name: str, version: str, reason: str) -> None:
        self.notes.append(f"{file.where(line)}: {f'{name} {version}'.strip() or 'a package'} {reason}")
        if name:
            self.omitted[canonicalize_name(name)] = version

    def from_index(self, file: Pasted, line: int, name: str, version: str) -> PipEntry:
        """Returns the entry that stands in for a package whose own build is not here."""
        entry = release(file, line, name, version) if version else from_line(file, line, name)
        self._from_index.setdefault(file.name, []).append(entry)
        return replace(entry, is_stand_in=True)

    @property
    def omissions(self) -> tuple[str, ...]:
        sentences = list(self.notes)
        for name, entries in self._from_index.items():
            for has_version, outcome in ((True, "at the same version"), (False, "at any version, as none is given")):
                chosen = [each for each in entries if bool(each.version) == has_version]
                if names := [f"{each.name} (line {each.line})" if each.line else each.name for each in chosen]:
                    lacks = f"this machine lacks the build of {listed(names)}"
                    sentences.append(f"{name}: {lacks}, so an index's stands in, {outcome}")
        return tuple(dict.fromkeys(sentences))

    @property
    def are_pinned(self) -> bool:
        """Whether the entries look like all that was installed. Sources alone do not: they have dependencies."""
        releases = [each.entry for each in self._entries if not each.entry.request.source]
        is_whole = not self._from_index and bool(releases or not self._entries)
        return is_whole and all(entry.version for entry in releases)

    def select(self, platform: Platform) -> Sequence[PipEntry]:
        chosen: dict[str, PipEntry] = {}
        for each in self._entries:
            entry = each.entry
            if selects(each.selector, platform.subdir) and holds(each.file, entry.line, each.marker, platform):
                chosen[entry.name] = _joined(each.file, chosen[entry.name], entry) if entry.name in chosen else entry
        return list(chosen.values())


def _joined(file: Pasted, first: PipEntry, second: PipEntry) -> PipEntry:
    """Joins two lines about one project, as pip does."""
    if first.version and second.version and first.version != second.version:
        earlier = f"{first.version} on line {first.line}" if first.line else first.version
        cause = f"{first.name} is {second.version} here, and {earlier}"
        raise file.error(second.line, cause, "keep one of them, and one environment in each file")
    if not (first.request.requirements and second.request.requirements):
        return second if first.request.requirements else first
    requirements = tuple(dict.fromkeys((*first.request.requirements, *second.request.requirements)))
    request = Request(requirements=requirements, hashes=first.request.hashes | second.request.hashes)
    return replace(first, version=first.version or second.version, request=request)
