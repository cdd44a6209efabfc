"""Packages from conda-forge, as the coordinator asks fleet_deploy.conda.worker for them."""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fleet_deploy.subprocesses import run_program
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import launcher_for

# An exit status of fleet_deploy.conda.worker.
UNSOLVABLE = 4
SUBDIRS = {
    ("glibc", "x86_64"): "linux-64",
    ("glibc", "aarch64"): "linux-aarch64",
    ("macos", "x86_64"): "osx-64",
    ("macos", "aarch64"): "osx-arm64",
}


class ChannelFailed(FleetError):
    pass


@dataclass(frozen=True)
class Unpacked:
    prefix: Path
    # With its version and build.
    name: str
    # From the prefix: the package's own files, and those of its dependencies.
    own_files: list[str]
    other_files: list[str]


def channel() -> str:
    return os.environ.get("FLEET_CONDA_CHANNEL") or "conda-forge"


async def run_conda(what: str, arguments: list[str], cache: Path, folder: Path) -> list[str] | None:
    """None when it is done, or else the solver's reasons why nothing fits."""
    command = [sys.executable, "-m", "fleet_deploy.conda.worker", *arguments, str(cache / "conda"), str(folder)]
    status, errors = await run_program([*launcher_for(cache), *command], folder, os.environ)
    if status not in (0, UNSOLVABLE):
        raise ChannelFailed(
            f"cannot get {what} from conda-forge",
            "this machine must reach conda-forge, or the mirror of it that FLEET_CONDA_CHANNEL names",
            last_lines(errors, 4),
        )
    return last_lines(errors, 6) if status else None


def _subdir(arch: str, libc: str) -> str:
    if (libc, arch) not in SUBDIRS:
        raise FleetError(f"conda-forge has no packages for {arch} with {libc}", "give the library as a path")
    return SUBDIRS[libc, arch]


async def versions(name: str, arch: str, libc: str, cache: Path, folder: Path) -> list[str]:
    """The oldest first."""
    if await run_conda(name, ["versions", name, _subdir(arch, libc)], cache, folder) is not None:
        return []
    return list(json.loads((folder / "versions.json").read_text()))


async def unpack(spec: str, arch: str, libc: str, libc_version: str, cache: Path, folder: Path) -> Unpacked:
    """A package and its dependencies, in an empty folder."""
    await _solve("package", spec, arch, libc, libc_version, cache, folder)
    return Unpacked(folder / "prefix", **json.loads((folder / "package.json").read_text()))


async def builds(spec: str, arch: str, libc: str, libc_version: str, cache: Path) -> str:
    """The files that `unpack` would take now, with their hashes. None is downloaded."""
    with tempfile.TemporaryDirectory(prefix="fleet-conda-") as folder:
        await _solve("builds", spec, arch, libc, libc_version, cache, Path(folder))
        return Path(folder, "builds.txt").read_text()


async def _solve(job: str, spec: str, arch: str, libc: str, libc_version: str, cache: Path, folder: Path) -> None:
    reasons = await run_conda(spec, [job, spec, _subdir(arch, libc), libc_version], cache, folder)
    if reasons is not None:
        raise FleetError(
            f"conda-forge has no {spec} for {arch} with {libc} {libc_version}", "check its name and version", reasons
        )
