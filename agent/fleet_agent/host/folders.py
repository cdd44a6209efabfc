"""Where things lie on a host. Agents of all versions, on all machines with one home, share files and environments."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from fleet_agent.host.facts import platform_name
from fleet_proto.errors import FleetError
from fleet_proto.machine_folder import SHARED_FOLDER


@dataclass(frozen=True)
class Folders:
    agent: Path
    uv: Path

    @classmethod
    def create(cls, agent: Path, uv: Path) -> Folders:
        folders = cls(agent, uv)
        folders.make()
        return folders

    def make(self) -> None:
        for folder in (self.files, self.wheels, self.environments, self.leases, self.caches, self.runs):
            folder.mkdir(parents=True, exist_ok=True)

    @property
    def py_spy(self) -> Path:
        """Both a bundle and an installation of fleet have it beside uv."""
        return self.uv.with_name("py-spy")

    @property
    def machine(self) -> Path:
        return self.agent.parent.parent

    @property
    def shared(self) -> Path:
        return self.machine.with_name(SHARED_FOLDER)

    @property
    def leases(self) -> Path:
        return self.shared / "leases"

    @property
    def files(self) -> Path:
        return self.shared / "files"

    @property
    def wheels(self) -> Path:
        """Links to cached files under their wheels' names, which installers need."""
        return self.shared / "wheels"

    @property
    def environments(self) -> Path:
        return self.shared / "envs"

    @property
    def pythons(self) -> Path:
        """Interpreters that fleet has shipped."""
        return self.shared / "pythons"

    @property
    def uv_cache(self) -> Path:
        """One for each platform, since uv also keeps what it has learnt of interpreters."""
        return self.shared / "uv" / f"platform-{platform_key()}"

    @property
    def caches(self) -> Path:
        """One compile cache for each cell. Compiled code is for this machine's CPU and GPU."""
        return self.machine / "caches"

    @property
    def runs(self) -> Path:
        """Reservations, spooled events and working folders."""
        return self.machine / "runs"

    def run(self, run: str) -> Path:
        return self.runs / plain_name(run)


@functools.lru_cache(maxsize=None)
def platform_key() -> str:
    """Equal on machines that can run one another's environments."""
    return hashlib.sha256(os.fsencode(platform_name())).hexdigest()[:8]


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
