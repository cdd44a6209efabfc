"""Copies a package of an existing environment into the store. The original is only read, and never linked to."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from pathlib import Path
from typing import Callable

from fleet_agent.environments.existing import loose_files
from fleet_agent.environments.existing.conda_records import CondaRecord, read_record
from fleet_agent.environments.existing.digests import is_bytecode
from fleet_agent.environments.existing.distributions import Distribution, text_of
from fleet_agent.environments.parts.manifests import FILES, Manifest, Special, Treatment
from fleet_agent.environments.parts.relocation import PYTHON_SHEBANG
from fleet_agent.environments.sites import IN_SITE
from fleet_proto.conda_names import LOOSE_FILES
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment

_CONDAS_SITE = re.compile(r"^lib/python[^/]+/site-packages/")
_UPWARDS = re.compile(r"^(\.\./)+")
# The keys of a record that a copy keeps. The others name the original's caches, or may hold a channel's token.
_INDEX_KEYS = ("name", "version", "build", "build_number", "subdir", "depends", "constrains", "noarch", "fn")


def copy(part: Environment.Part, folder: Path, check: Callable[[], None]) -> Manifest:
    copier, record = _Copier(folder / FILES, check), part.copied.record
    try:
        # The contents are hashed after the copying, so that a change during it is noticed too.
        if part.name == LOOSE_FILES:
            files = loose_files.loose_files_of(record)
            for place, path in files.items():
                copier.add(place, path)
            contents = loose_files.contents_of(files)
        elif record.endswith(".json"):
            conda = read_record(Path(record))
            contents = _copy_conda(conda, copier) if conda else ""
        else:
            contents = _copy_distribution(Distribution(Path(record)), copier)
    except PermissionError as error:
        raise FleetError(f"{part.name} cannot be copied: {error.filename} is unreadable", "check its mode") from None
    if contents != part.copied.contents:
        where = os.path.dirname(record) if part.name != LOOSE_FILES else record.split(loose_files.SEPARATOR)[0]
        what = f"the set of {LOOSE_FILES}" if part.name == LOOSE_FILES else part.name
        raise FleetError(f"{what} in {where} has changed since the run began", "start a new run")
    return copier.manifest


def _copy_distribution(distribution: Distribution, copier: _Copier) -> str:
    if distribution.is_in_place:
        name = distribution.folder.name if distribution.record.name == "EGG-INFO" else distribution.record.stem
        copier.write(f"{IN_SITE}__editable__.{name}.pth", f"{distribution.folder}\n")
    for file in distribution.files():
        place = _UPWARDS.sub("", file.path) if file.path.startswith("../") else IN_SITE + file.path
        copier.add(place, f"{distribution.folder}/{file.path}")
    return distribution.contents()


def _copy_conda(record: CondaRecord, copier: _Copier) -> str:
    copier.manifest.index = {key: record.index[key] for key in _INDEX_KEYS if key in record.index}
    # The files hold the prefix as it was spelled at the time of the install.
    prefixes = sorted({str(record.prefix), os.path.realpath(record.prefix)}, key=len, reverse=True)
    for file in record.files:
        if file.startswith("/") or ".." in file.split("/"):
            continue
        place, path = _CONDAS_SITE.sub(IN_SITE, file), f"{record.prefix}/{file}"
        if record.is_link(file):
            copier.add_link(place, _link_target(path, prefixes))
        elif copier.add(place, path) and record.may_hold_prefix(file):
            data = Path(path).read_bytes()
            held = next((prefix for prefix in prefixes if os.fsencode(prefix) in data), "")
            if held:
                is_script = place in copier.manifest.special
                text = Treatment.SCRIPT if is_script else Treatment.COPIED_TEXT
                copier.manifest.special[place] = Special(Treatment.COPIED_BINARY if b"\0" in data else text, held)
    return record.contents()


def _link_target(link: str, prefixes: list[str]) -> str:
    """Returns a target that lies in the copy if the original's lies in its prefix, and is otherwise the same file."""
    folder = os.path.realpath(os.path.dirname(link))
    target = os.path.normpath(os.path.join(folder, os.readlink(link)))
    for prefix in prefixes:
        if target.startswith(f"{prefix}/"):
            return os.path.relpath(os.path.realpath(prefix) + target[len(prefix) :], folder)
    return target


class _Copier:
    def __init__(self, folder: Path, check: Callable[[], None]) -> None:
        self._folder, self._check = folder, check
        self.manifest = Manifest(fits_any_python=True)
        self._places: set[str] = set()
        self._made: set[str] = set()
        # For each folder of the original, the names in its __pycache__ by their module.
        self._bytecode: dict[str, dict[str, list[str]]] = {}
        folder.mkdir(parents=True)

    def add(self, place: str, path: str) -> bool:
        """Copies a file with its bytecode. Returns False if it is absent, or is bytecode itself."""
        self._check()
        if is_bytecode(place) or place in self._places:
            return False
        try:
            mode = os.stat(path).st_mode
        except OSError:
            return False
        if stat.S_ISDIR(mode) and os.path.islink(path):
            self.add_link(place, os.path.realpath(path))
        if not stat.S_ISREG(mode):
            return False
        if place.endswith(".pth") and place.count("/") == 1 and _anchored(path) != text_of(Path(path)):
            self.write(place, _anchored(path))
            return True
        self._copy(place, path)
        if place.startswith("bin/"):
            with open(path, "rb") as file:
                if PYTHON_SHEBANG.match(file.read(4096)):
                    self.manifest.special[place] = Special(Treatment.SCRIPT)
        elif place.endswith(".py"):
            self._add_bytecode(place, path)
        return True

    def add_link(self, place: str, target: str) -> None:
        self.manifest.files.append(place)
        self.manifest.special[place] = Special(Treatment.SYMLINK, target)

    def write(self, place: str, text: str) -> None:
        Path(self._new(place)).write_bytes(text.encode(errors="surrogateescape"))

    def _add_bytecode(self, place: str, path: str) -> None:
        """A module without bytecode gets none in the copy either, since that may be why the original is slow."""
        folder, name = os.path.split(path)
        if folder not in self._bytecode:
            self._bytecode[folder] = {}
            with contextlib.suppress(OSError):
                for each in os.listdir(f"{folder}/__pycache__"):
                    if each.endswith(".pyc"):
                        self._bytecode[folder].setdefault(each.partition(".cpython-")[0], []).append(each)
        names = self._bytecode[folder].get(name[:-3], [])
        for each in names:
            if os.access(f"{folder}/__pycache__/{each}", os.R_OK):
                self._copy(f"{os.path.dirname(place)}/__pycache__/{each}", f"{folder}/__pycache__/{each}")
        if names:
            self.manifest.modules.append(place)

    def _copy(self, place: str, path: str) -> None:
        found, target = os.stat(path), self._new(place)
        shutil.copyfile(path, target)
        os.chmod(target, found.st_mode & 0o777 | 0o600)
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))

    def _new(self, place: str) -> str:
        parent = os.path.dirname(place)
        if parent not in self._made:
            os.makedirs(f"{self._folder}/{parent}", exist_ok=True)
            self._made.add(parent)
        self._places.add(place)
        self.manifest.files.append(place)
        return f"{self._folder}/{place}"


def _anchored(pth: str) -> str:
    """Returns the text of a .pth file, with those paths made absolute that lead out of the site folder."""
    lines = text_of(Path(pth)).split("\n")
    site = os.path.dirname(pth)
    return "\n".join(os.path.normpath(f"{site}/{line}") if line.startswith("../") else line for line in lines)
