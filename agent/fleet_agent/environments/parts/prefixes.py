"""Places files in an environment's folder: never through a hard link into the store, and never outside the folder."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Callable

from fleet_agent.environments.sites import site_packages
from fleet_agent.host.folders import remove
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import Interpreter

_OWNERS = "fleet-parts.json"


def read_owners(venv: Path) -> dict[str, str]:
    """Maps each file that a part installed, relative to the environment, to the part's name."""
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads((venv / _OWNERS).read_text()))
    return {}


class Prefix:
    """Each `path` below is relative to the environment's folder. Whatever is there already is replaced."""

    def __init__(self, folder: Path, python: Interpreter) -> None:
        self.folder, self.python = folder, python
        self.site = str(site_packages(folder, python).relative_to(folder))
        self._real = os.path.realpath(folder)
        # For each folder that is known to exist: its path without symbolic links, with a slash at its end.
        self._folders: dict[str, str] = {}
        # The name of the part that each file came from, or "" for a wheel's.
        self.owners: dict[str, str] = {}

    def link(self, path: str, source: str, owner: str) -> None:
        def create(target: str) -> None:
            try:
                os.link(source, target)
            except FileExistsError:
                raise
            except OSError:
                _copy(source, target)

        self._place(path, owner, create)

    def copy(self, path: str, source: str, owner: str) -> None:
        self._place(path, owner, lambda target: _copy(source, target))

    def move(self, path: str, source: str, owner: str) -> None:
        def create(target: str) -> None:
            _refuse_existing(target)
            os.rename(source, target)

        self._place(path, owner, create)

    def symlink(self, path: str, to: str, owner: str) -> None:
        existing = f"{self._real}/{path}"
        # A folder stays, since it holds the files of other parts.
        if os.path.islink(existing) or not os.path.isdir(existing):
            self._place(path, owner, lambda target: os.symlink(to, target))

    def write(self, path: str, data: bytes, owner: str, mode: int = 0o644) -> None:
        def create(target: str) -> None:
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(data)

        self._place(path, owner, create)

    def discard(self, path: str) -> None:
        """Removes a file, unless a symbolic link leads its path out of the environment."""
        folder, name = os.path.split(f"{self._real}/{path}")
        target = f"{os.path.realpath(folder)}/{name}"
        if target.startswith(f"{self._real}/"):
            with contextlib.suppress(OSError):
                os.unlink(target)
            self.owners.pop(target[len(self._real) + 1 :], None)

    def forget_folders(self) -> None:
        """Is called after anything else has removed folders or links here."""
        self._folders.clear()

    def save_owners(self) -> None:
        owners = {path: owner for path, owner in self.owners.items() if owner and "__pycache__/" not in path}
        self.write(_OWNERS, json.dumps(owners).encode(), "")

    def _place(self, path: str, owner: str, create: Callable[[str], None]) -> None:
        """`create` must raise FileExistsError rather than change an existing file."""
        parent, _, name = path.rpartition("/")
        if parent not in self._folders:
            self._folders[parent] = self._make_folder(parent, f"{owner or 'a wheel'} cannot install {path}")
        path = self._folders[parent] + name
        target = f"{self._real}/{path}"
        try:
            create(target)
        except FileExistsError:
            if os.path.isdir(target):
                self.forget_folders()
            remove(target)
            create(target)
        self.owners[path] = owner

    def _make_folder(self, path: str, failure: str) -> str:
        real = os.path.realpath(f"{self._real}/{path}")
        hint = "the environment's packages conflict; leave one out"
        if not f"{real}/".startswith(f"{self._real}/"):
            raise FleetError(f"{failure}: a link leads that path out of the environment", hint)
        try:
            os.makedirs(real, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise FleetError(f"{failure}: another package has a file in place of its folder", hint) from None
        return f"{real}/"[len(self._real) + 1 :]


def _refuse_existing(target: str) -> None:
    if os.path.lexists(target):
        raise FileExistsError(target)


def _copy(source: str, target: str) -> None:
    """Keeps the file's time, on which the validity of its bytecode depends."""
    _refuse_existing(target)
    shutil.copy2(source, target)
