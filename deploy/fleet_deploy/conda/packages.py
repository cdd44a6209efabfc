"""Gets environments, libraries and Python interpreters from conda's channels, by running `worker.py`."""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from fleet_deploy import subprocesses
from fleet_deploy.conda.channels import CONDA_FORGE, configured_channels
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import launcher_for
from fleet_proto.schema.evidence_pb2 import Interpreter

# The worker's exit statuses for a conflict, and for a package that no channel has.
UNSOLVABLE, UNAVAILABLE = 4, 5
SUBDIRS = {
    ("glibc", "x86_64"): "linux-64",
    ("glibc", "aarch64"): "linux-aarch64",
    ("macos", "x86_64"): "osx-64",
    ("macos", "aarch64"): "osx-arm64",
}


class Unsolvable(FleetError):
    """No package satisfies the request."""


class ChannelFailed(FleetError):
    pass


@dataclass(frozen=True)
class UnpackedPackage:
    prefix: Path
    # As "NAME VERSION BUILD".
    name: str
    # Paths relative to `prefix`: the package's own files, and the files of its dependencies.
    own_files: list[str]
    other_files: list[str]


def channel() -> str:
    return configured_channels().urls([CONDA_FORGE])[0]


async def call_worker(arguments: list[str], cache: Path, stdin: str = "") -> CompletedProcess[str]:
    command = [sys.executable, "-P", "-m", "fleet_deploy.conda.worker", *arguments, str(cache / "conda")]
    return await subprocesses.run([*launcher_for(cache), *command], os.environ, stdin=stdin)


async def _run_worker(what: str, arguments: list[str], cache: Path) -> Any:
    """Runs one of the worker's functions, and returns its result. `what` names the package in errors."""
    done = await call_worker(arguments, cache)
    if done.returncode == UNSOLVABLE:
        raise Unsolvable(f"conda-forge has no {what}", "check its name and version", last_lines(done.stderr, 6))
    if done.returncode:
        raise ChannelFailed(
            f"cannot get {what} from conda-forge",
            "this machine must reach conda-forge, or the mirror of it that FLEET_CONDA_CHANNEL names",
            last_lines(done.stderr, 4),
        )
    return json.loads(done.stdout)


def _subdir(arch: str, libc: str) -> str:
    if (libc, arch) not in SUBDIRS:
        raise FleetError(f"conda-forge has no packages for {arch} with {libc}", "give the library as a path")
    return SUBDIRS[libc, arch]


async def versions(name: str, arch: str, libc: str, cache: Path) -> list[str]:
    """Returns a package's versions, oldest first."""
    with contextlib.suppress(Unsolvable):
        return list(await _run_worker(name, ["list_versions", name, _subdir(arch, libc)], cache))
    return []


async def unpack(spec: str, arch: str, libc: str, libc_version: str, cache: Path, folder: Path) -> UnpackedPackage:
    """Installs a package and its dependencies into the empty `folder`."""
    arguments = ["unpack_package", spec, _subdir(arch, libc), libc_version, str(folder / "prefix")]
    facts = await _run_worker(f"{spec} for {arch} with {libc} {libc_version}", arguments, cache)
    return UnpackedPackage(folder / "prefix", **facts)


async def builds(spec: str, arch: str, libc: str, libc_version: str, cache: Path) -> str:
    """Returns the names and hashes of the files that `unpack` would install now, without downloading them."""
    arguments = ["list_builds", spec, _subdir(arch, libc), libc_version]
    return "\n".join(await _run_worker(f"{spec} for {arch} with {libc} {libc_version}", arguments, cache))


@dataclass(frozen=True)
class PackedPython:
    archive: Path
    sha256: str
    version: str

    @property
    def folder(self) -> str:
        """The interpreter's folder, relative to the host's shared folder."""
        return f"pythons/{self.sha256[:16]}"

    @property
    def interpreter(self) -> Interpreter:
        minor = int(self.version.split(".")[1])
        abi = f"cp3{minor}{'m' if minor < 8 else ''}"
        return Interpreter(path=f"{self.folder}/bin/python3", version=self.version, abi=abi, identity=self.sha256)


class PythonCache:
    """Packs each interpreter once, even if many hosts ask for it at the same time."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._packing = asyncio.Lock()

    async def packed(self, version: str, arch: str, libc: str, libc_version: str = "2.17") -> PackedPython:
        subdir = SUBDIRS.get((libc, arch))
        if subdir is None:
            raise FleetError(f"conda-forge has no Python for {arch} with {libc}", f"install Python {version} there")
        # Prefer the build for the oldest glibc: it runs on every host, so all hosts get the same interpreter.
        for glibc in dict.fromkeys(["2.17", libc_version if libc == "glibc" else "2.17"]):
            folder = self._cache / "pythons" / f"{version}-{subdir}-{glibc}"
            with contextlib.suppress(Unsolvable):
                async with self._packing:
                    if not folder.exists():
                        await self._pack(folder, version, subdir, glibc)
                return PackedPython(folder / "python.tar.gz", **json.loads((folder / "python.json").read_text()))
        raise FleetError(
            f"conda-forge has no Python {version} for {arch} with {libc} {libc_version}",
            "ask for another version, or give the path of an interpreter on the host as `python`",
        )

    async def _pack(self, folder: Path, version: str, subdir: str, glibc: str) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as work:
            packed = await _run_worker(f"Python {version}", ["pack_python", version, subdir, glibc, work], self._cache)
            if not folder.exists():  # Another coordinator may have been first.
                Path(packed).rename(folder)
