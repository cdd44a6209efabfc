"""fleet's folders on a host. All agent versions, on all machines with one home, share files and environments."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shutil
import sys
from pathlib import Path

from fleet_agent.host.facts import platform_key
from fleet_proto.errors import FleetError
from fleet_proto.machine_folder import SHARED_FOLDER


class Folders:
    def __init__(self, agent: Path, uv: Path) -> None:
        """`agent` is the agent's own folder, ROOT/MACHINE/agents/VERSION, and `uv` is the uv executable."""
        self.agent = agent
        self.uv = uv
        # py-spy lies beside uv, both in an agent's bundle and in an installation of fleet.
        self.py_spy = uv.with_name("py-spy")

        self.machine = agent.parent.parent
        # Each cell's compile cache. These are not shared, since compiled code suits only this CPU and GPU.
        self.caches = self.machine / "caches"
        # Each run's reservation, spooled events and working folders.
        self.runs = self.machine / "runs"
        # Where a wheel is being built. The path never changes, so that a compiler cache recognises each file.
        self.building = self.machine / "building" / ("0" * 16)

        self.shared = self.machine.with_name(SHARED_FOLDER)
        self.leases = self.shared / "leases"
        self.files = self.shared / "files"
        # Links to cached wheels under their proper file names, which installers need.
        self.wheels = self.shared / "wheels"
        self.environments = self.shared / "envs"
        # Unpacked conda packages, and copies of existing environments' packages.
        self.parts = self.shared / "parts"
        # The interpreters that fleet has shipped.
        self.pythons = self.shared / "pythons"
        # Each project's blob store, and a record of each wheel that was built here.
        self.sources = self.shared / "sources"
        self.builds = self.shared / "builds"
        # Each platform has its own uv cache, since uv also caches facts about interpreters.
        self.uv_cache = self.shared / "uv" / f"platform-{platform_key()}"

    @classmethod
    def create(cls, agent: Path, uv: Path) -> Folders:
        folders = cls(agent, uv)
        folders.make()
        return folders

    def make(self) -> None:
        for folder in (self.files, self.wheels, self.environments, self.leases, self.caches, self.runs):
            folder.mkdir(parents=True, exist_ok=True)

    def run(self, run: str) -> Path:
        return self.runs / plain_name(run)


def plain_name(name: str) -> str:
    """Returns a file name that came from the coordinator, after checking that it cannot lead out of its folder."""
    if not re.fullmatch(r"\w[\w.+!-]*", name):
        raise FleetError(f"the agent cannot use {name!r} as a file's name")
    return name


def flush_file_system(folder: Path) -> None:
    if sys.platform == "linux":
        descriptor = os.open(folder, os.O_RDONLY)
        ctypes.CDLL(None).syncfs(descriptor)
        os.close(descriptor)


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
