"""Where things lie on a host. Agents of all versions share one machine's files and environments."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from fleet_proto.errors import FleetError


@dataclass(frozen=True)
class Folders:
    agent: Path
    uv: Path

    @classmethod
    def create(cls, agent: Path, uv: Path) -> Folders:
        folders = cls(agent, uv)
        for folder in (folders.files, folders.wheels, folders.environments, folders.caches, folders.runs):
            folder.mkdir(parents=True, exist_ok=True)
        return folders

    @property
    def py_spy(self) -> Path:
        """Both a bundle and an installation of fleet have it beside uv."""
        return self.uv.with_name("py-spy")

    @property
    def machine(self) -> Path:
        return self.agent.parent.parent

    @property
    def files(self) -> Path:
        return self.machine / "files"

    @property
    def wheels(self) -> Path:
        """Links to cached files under their wheels' names, which installers need."""
        return self.machine / "wheels"

    @property
    def environments(self) -> Path:
        return self.machine / "envs"

    @property
    def pythons(self) -> Path:
        """Interpreters that fleet has shipped."""
        return self.machine / "pythons"

    @property
    def uv_cache(self) -> Path:
        return self.machine / "uv"

    @property
    def caches(self) -> Path:
        """One compile cache for each cell."""
        return self.machine / "caches"

    @property
    def runs(self) -> Path:
        """Reservations, spooled events and working folders."""
        return self.machine / "runs"

    def run(self, run: str) -> Path:
        return self.runs / plain_name(run)


def plain_name(name: str) -> str:
    """Refuses a name from the wire that would lead out of its folder."""
    if not re.fullmatch(r"\w[\w.+!-]*", name):
        raise FleetError(f"the agent cannot use {name!r} as a file's name")
    return name


def remove(path: Path | str) -> None:
    """Remove a file or a tree, even one that a workload has made read-only."""
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):
        with contextlib.suppress(OSError):
            os.chmod(path, 0o700)
            for parent, children, _ in os.walk(path):
                for child in (Path(parent, name) for name in children):
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)
