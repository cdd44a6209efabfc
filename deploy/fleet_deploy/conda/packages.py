"""Gets packages from conda-forge, by running `fleet_deploy.conda.worker` as a subprocess."""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fleet_deploy import subprocesses
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.flocks import launcher_for

# The worker's exit status when no package satisfies the request.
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
class UnpackedPackage:
    prefix: Path
    # As "NAME VERSION BUILD".
    name: str
    # Paths relative to `prefix`: the package's own files, and the files of its dependencies.
    own_files: list[str]
    other_files: list[str]


def channel() -> str:
    return os.environ.get("FLEET_CONDA_CHANNEL") or "conda-forge"


async def run_conda(what: str, arguments: list[str], cache: Path, folder: Path) -> list[str] | None:
    """Runs the worker. Returns None on success, or the solver's explanation if no package satisfies the request."""
    command = [sys.executable, "-m", "fleet_deploy.conda.worker", *arguments, str(cache / "conda"), str(folder)]
    done = await subprocesses.run([*launcher_for(cache), *command], os.environ, folder)
    if done.returncode not in (0, UNSOLVABLE):
        raise ChannelFailed(
            f"cannot get {what} from conda-forge",
            "this machine must reach conda-forge, or the mirror of it that FLEET_CONDA_CHANNEL names",
            last_lines(done.stderr, 4),
        )
    return last_lines(done.stderr, 6) if done.returncode else None


def _subdir(arch: str, libc: str) -> str:
    if (libc, arch) not in SUBDIRS:
        raise FleetError(f"conda-forge has no packages for {arch} with {libc}", "give the library as a path")
    return SUBDIRS[libc, arch]


async def versions(name: str, arch: str, libc: str, cache: Path, folder: Path) -> list[str]:
    """Returns a package's versions, oldest first."""
    if await run_conda(name, ["versions", name, _subdir(arch, libc)], cache, folder) is not None:
        return []
    return list(json.loads((folder / "versions.json").read_text()))


async def unpack(spec: str, arch: str, libc: str, libc_version: str, cache: Path, folder: Path) -> UnpackedPackage:
    """Installs a package and its dependencies into the empty `folder`."""
    await _solve("package", spec, arch, libc, libc_version, cache, folder)
    return UnpackedPackage(folder / "prefix", **json.loads((folder / "package.json").read_text()))


async def builds(spec: str, arch: str, libc: str, libc_version: str, cache: Path) -> str:
    """Returns the names and hashes of the files that `unpack` would install now, without downloading them."""
    with tempfile.TemporaryDirectory(prefix="fleet-conda-") as folder:
        await _solve("builds", spec, arch, libc, libc_version, cache, Path(folder))
        return Path(folder, "builds.txt").read_text()


async def _solve(job: str, spec: str, arch: str, libc: str, libc_version: str, cache: Path, folder: Path) -> None:
    reasons = await run_conda(spec, [job, spec, _subdir(arch, libc), libc_version], cache, folder)
    if reasons is not None:
        raise FleetError(
            f"conda-forge has no {spec} for {arch} with {libc} {libc_version}", "check its name and version", reasons
        )
