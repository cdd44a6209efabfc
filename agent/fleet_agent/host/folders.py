"""fleet's folders on a host. All agent versions, on all machines with one home, share files and environments."""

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
    # ROOT/MACHINE/agents/VERSION, from which the other folders follow.
    agent: Path
    # The uv executable.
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
        """The py-spy executable. It lies beside uv, both in an agent's bundle and in an installation of fleet."""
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
        """Holds links to cached wheels under their proper file names, which installers need."""
        return self.shared / "wheels"

    @property
    def environments(self) -> Path:
        return self.shared / "envs"

    @property
    def pythons(self) -> Path:
        """Holds the interpreters that fleet has shipped."""
        return self.shared / "pythons"

    @property
    def uv_cache(self) -> Path:
        """uv's cache. Each platform has its own, since uv also caches facts about interpreters."""
        return self.shared / "uv" / f"platform-{platform_key()}"

    @property
    def caches(self) -> Path:
        """Holds each cell's compile cache. It is not shared, since compiled code suits only this CPU and GPU."""
        return self.machine / "caches"

    @property
    def runs(self) -> Path:
        """Holds each run's reservation, spooled events and working folders."""
        return self.machine / "runs"

    def run(self, run: str) -> Path:
        return self.runs / plain_name(run)


@functools.lru_cache(maxsize=None)
def platform_key() -> str:
    """Returns a key that is equal on machines that can run one another's environments."""
    return hashlib.sha256(os.fsencode(platform_name())).hexdigest()[:8]


def plain_name(name: str) -> str:
    """Returns a file name that came from the coordinator, after checking that it cannot lead out of its folder."""
    if not re.fullmatch(r"\w[\w.+!-]*", name):
        raise FleetError(f"the agent cannot use {name!r} as a file's name")
    return name


def remove(path: Path | str) -> None:
    """Removes a file or a tree, even one that a workload has made read-only."""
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
