"""Wheels that a spec names, and the choice among them by their tags."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from fleet_coordinator.packages.targets import Target
from fleet_deploy.indexes.configuration import local_path
from fleet_proto.errors import FleetError

_NEWEST_MINOR = 20


@dataclass(frozen=True)
class Wheel:
    filename: str
    url: str
    # Empty where none was promised.
    sha256: str
    project: str
    version: str
    tags: frozenset[Tag]
    # As "[fast,gpu]".
    extras: str = ""

    @classmethod
    def named(cls, filename: str, url: str, sha256: str) -> "Wheel":
        project, version, _, tags = parse_wheel_filename(filename)
        if not re.fullmatch(r"[\w.+!-]+", filename):
            raise ValueError(filename)
        return cls(filename, url, sha256, project, str(version), tags)

    @property
    def text(self) -> str:
        """As a spec would give it."""
        return f"{local_path(self.url) or self.url}{self.sha256 and '#sha256='}{self.sha256}"

    @property
    def host_path(self) -> str:
        """Empty unless it lies on the host."""
        return self.url.removeprefix("host:") if self.url.startswith("host:") else ""

    @property
    def built_for(self) -> set[str]:
        """Architectures, or "any"."""
        return {_arch(tag.platform) for tag in self.tags}

    @property
    def pythons(self) -> set[int]:
        """The minor versions of Python 3 that can install it."""
        minors: set[int] = set()
        for tag in self.tags:
            found = re.fullmatch(r"(cp|py)3(\d*)", tag.interpreter)
            if found:
                oldest = int(found[2] or 0)
                onwards = found[1] == "py" or tag.abi == "abi3"
                minors.update(range(oldest, _NEWEST_MINOR + 1) if onwards else [oldest])
        return minors


def _arch(platform: str) -> str:
    if platform == "any" or platform.endswith("universal2"):
        return "any"
    arch = re.sub(r"^(many|musl)?linux\d*(_\d+_\d+)?_|^macosx_\d+_\d+_|^win_?", "", platform)
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(arch, arch)


def for_arch(wheels: Sequence[Wheel], arch: str, variant: str | None) -> list[Wheel]:
    """Those of one project's wheels that this architecture can run. `variant` is only for the hint."""
    fitting = [wheel for wheel in wheels if not wheel.built_for.isdisjoint({arch, "any"})]
    if not fitting:
        built = " and ".join(sorted({name for wheel in wheels for name in wheel.built_for}))
        names = f"{wheels[0].filename} is" if len(wheels) == 1 else f"the wheels of {wheels[0].project} are"
        table = f"variants.{variant}.arch.{arch}" if variant else f"arch.{arch}"
        raise FleetError(
            f"{names} built for {built}, and this host is {arch}", f"give it a wheel of its own under [{table}]"
        )
    return fitting


def default_python(choices: Iterable[Sequence[Wheel]]) -> str:
    """The coordinator's version if some wheel of each project allows it, and otherwise the nearest one that is."""
    choices = list(choices)
    allowed = set(range(6, _NEWEST_MINOR + 1))
    for wheels in choices:
        allowed &= {minor for wheel in wheels for minor in wheel.pythons}
    if not allowed:
        names = ", ".join(wheel.filename for wheels in choices for wheel in wheels)
        raise FleetError(f"no one CPython from 3.6 on can install {names}", "give wheels that are built for one Python")
    return f"3.{min(allowed, key=lambda minor: (abs(minor - sys.version_info.minor), -minor))}"


def for_python(wheels: Sequence[Wheel], python: str) -> list[Wheel]:
    fitting = [wheel for wheel in wheels if int(python.split(".")[1]) in wheel.pythons]
    if not fitting:
        raise FleetError(
            f"{wheels[0].filename} is not built for this cell's Python {python}",
            "remove `python` to get the version that the wheel needs",
        )
    return fitting


def best_wheel(wheels: Iterable[Wheel], target: Target) -> list[Wheel]:
    """Those that fit best: none, one, or several that the tags cannot tell apart."""
    ranked = [(rank, wheel) for wheel in dict.fromkeys(wheels) if (rank := target.rank(wheel.tags)) is not None]
    best = min((rank for rank, _ in ranked), default=None)
    return [wheel for rank, wheel in ranked if rank == best]


def choose(wheels: Sequence[Wheel], target: Target) -> Wheel:
    """The one of a project's wheels, all for the right architecture and Python, that the target gets."""
    best = best_wheel(wheels, target)
    if len(best) > 1:
        raise FleetError(
            f"both {best[0].url} and {best[1].url} fit this host equally well",
            "to compare two wheels of one project, give each a variant of its own",
        )
    if best:
        return best[0]
    wheel = wheels[0]
    platforms = " or ".join(sorted({tag.platform for tag in wheel.tags}))
    raise FleetError(
        f"{wheel.filename} needs {platforms}, and this host has {target.libc} {target.libc_version} with {target.abi}",
        f"give it a wheel for {target.platforms[0]} or older",
    )
