"""Builds the agent's archive for a host's platform: fleet's installed files, their dependencies, uv and py-spy."""

import asyncio
import contextlib
import functools
import hashlib
import importlib.util
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fleet_deploy.archives import pack
from fleet_proto.errors import FleetError

_PACKAGES = ("fleet_agent", "fleet_proto")
_REQUIREMENTS = (
    "grpcio>=1.62",
    "nvidia-ml-py>=11.515",
    "protobuf>=4.24",
    "pyelftools>=0.32",
    "pyproject-hooks>=1.2",
    "pyzstd>=0.15",
    "structlog>=23.1",
)
_PY_SPY = "py-spy>=0.4.2"


@dataclass(frozen=True)
class Platform:
    arch: str
    libc: str
    # The minor version, as "3.7".
    python: str

    @property
    def tag(self) -> str:
        return f"{self.arch}-unknown-linux-musl" if self.libc == "musl" else f"{self.arch}-manylinux_2_17"


def installed_at(module: str) -> Path:
    """Returns the folder on sys.path that holds a module, without importing the module."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise FleetError(f"this installation of fleet lacks {module}", "install fleet again")
    return Path(spec.origin).parents[module.count(".") + bool(spec.submodule_search_locations)]


def _own_files() -> Iterator[tuple[str, Path]]:
    for package in _PACKAGES:
        root = installed_at(package)
        for path in sorted((root / package).rglob("*.py")):
            yield path.relative_to(root).as_posix(), path


@functools.cache
def agent_version() -> str:
    digest = hashlib.sha256(repr((_REQUIREMENTS, _PY_SPY)).encode())
    for name, path in _own_files():
        digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]


class BundleCache:
    """Builds each platform's archive once, even if many hosts ask for it at the same time."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._locks: dict[Platform, asyncio.Lock] = {}

    async def archive(self, platform: Platform) -> Path:
        path = self._cache / "agents" / f"{agent_version()}-{platform.tag}-{platform.python}.tar.gz"
        async with self._locks.setdefault(platform, asyncio.Lock()):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=path.parent, prefix="partial-") as folder:
                    await self._download(platform, Path(folder))
                    os.replace(await asyncio.to_thread(_pack, Path(folder)), path)
        return path

    async def _download(self, platform: Platform, folder: Path) -> None:
        from importlib.metadata import version

        from fleet_deploy.indexes.configuration import configured_indexes
        from fleet_deploy.indexes.uv import UvFailed, run_uv

        async def install(target: str, tag: str, python: str, *requirements: str) -> None:
            options = [f"--python-platform={tag}", f"--python-version={python}", "--only-binary=:all:"]
            options.append("--link-mode=copy")
            await run_uv(
                *["pip", "install", f"--target={target}", *options, *requirements],
                folder=folder,
                cache=self._cache / "uv",
                indexes=configured_indexes(),
            )

        try:
            await install("lib", platform.tag, platform.python, *_REQUIREMENTS)
            # uv's musl build is statically linked, so it needs none of the host's libraries.
            await install("uv", f"{platform.arch}-unknown-linux-musl", "3.11", f"uv>=0.10.12,<={version('uv')}")
        except UvFailed as error:
            raise FleetError(
                f"cannot assemble the agent for {platform.arch} and Python {platform.python}: {error.message}",
                "this machine must reach a package index; fleet uses the one in your uv or pip configuration",
            ) from None
        # py-spy is optional: without it, a host reports that it cannot sample Python stacks.
        with contextlib.suppress(UvFailed):
            await install("py-spy", platform.tag, "3.11", _PY_SPY)


def _pack(folder: Path) -> Path:
    members = [("lib", folder / "lib"), ("uv", folder / "uv" / "bin" / "uv")]
    members += [("py-spy", path) for path in folder.glob("py-spy/bin/py-spy")]
    pack(folder / "agent.tar.gz", [*members, *((f"lib/{name}", path) for name, path in _own_files())], level=1)
    return folder / "agent.tar.gz"
