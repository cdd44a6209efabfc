"""The platform and Python that a cell's packages must fit."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from packaging import tags
from packaging.utils import parse_wheel_filename

from fleet_coordinator.spec.environments.listing import Platform
from fleet_coordinator.spec.environments.platforms import platform_of
from fleet_coordinator.spec.settings.wheels import Wheel, for_python
from fleet_proto.errors import FleetError

_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
# The glibc versions that uv's --python-platform knows.
_UV_GLIBCS = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class Target:
    arch: str
    libc: str
    libc_version: str
    python: str
    abi: str

    @property
    def _libc(self) -> tuple[int, int]:
        major, minor, *_ = [*map(int, filter(str.isdigit, self.libc_version.split("."))), 0, 0]
        return major, minor

    @property
    def uv_platform(self) -> str:
        if self.libc == "macos":
            return f"{self.arch}-apple-darwin"
        if self.libc == "musl":
            return f"{self.arch}-unknown-linux-musl"
        known = [minor for minor in _UV_GLIBCS if (2, minor) <= self._libc]
        if not known:
            raise FleetError(f"unsupported platform: glibc {self.libc_version}", "a host needs glibc 2.17 or later")
        return f"{self.arch}-manylinux_2_{known[-1]}"

    @property
    def uv_variables(self) -> dict[str, str]:
        """uv's platform name for macOS has no version, and without this variable uv assumes an old macOS."""
        return {"MACOSX_DEPLOYMENT_TARGET": "{}.{}".format(*self._libc)} if self.libc == "macos" else {}

    @property
    def platform(self) -> Platform:
        return platform_for(self.arch, self.python, is_mac=self.libc == "macos")

    @functools.cached_property
    def platforms(self) -> list[str]:
        """The platform tags that the target accepts, best first."""
        if self.libc == "macos":
            return list(tags.mac_platforms(self._libc, "arm64" if self.arch == "aarch64" else self.arch))
        names = []
        for minor in range(self._libc[1], -1, -1):
            if self.libc == "musl":
                names.append(f"musllinux_1_{minor}")
            else:
                names += [f"manylinux_2_{minor}", *filter(None, [_LEGACY_MANYLINUX.get(minor)])]
        return [f"{name}_{self.arch}" for name in (*names, "linux")]

    def accepts(self, wheel_filename: str) -> bool:
        return self.rank(parse_wheel_filename(wheel_filename)[3]) is not None

    def rank(self, wheel_tags: frozenset[tags.Tag]) -> int | None:
        """Returns how well a wheel with these tags fits: lower is better, and None means that it does not fit."""
        ranks = _ranks(self)
        return min((ranks[tag] for tag in wheel_tags if tag in ranks), default=None)


def platform_for(arch: str, python: str, is_mac: bool = False) -> Platform:
    machine = {"x86_64": "64", "aarch64": "arm64" if is_mac else arch}.get(arch, arch)
    return platform_of(f"{'osx' if is_mac else 'linux'}-{machine}", python)


@functools.cache
def _ranks(target: Target) -> dict[tags.Tag, int]:
    version = tuple(map(int, target.python.split(".")[:2]))
    supported = [
        *tags.cpython_tags(version, [target.abi], target.platforms),
        *tags.compatible_tags(version, "cp{}{}".format(*version), target.platforms),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}


def best_wheels(wheels: Iterable[Wheel], target: Target) -> list[Wheel]:
    """Returns the wheels that fit the target best. There are several if their tags rank equally."""
    ranked = [(rank, wheel) for wheel in dict.fromkeys(wheels) if (rank := target.rank(wheel.tags)) is not None]
    best = min((rank for rank, _ in ranked), default=None)
    return [wheel for rank, wheel in ranked if rank == best]


def choose_wheel(wheels: Sequence[Wheel], target: Target) -> Wheel:
    """Returns the wheel that the target gets. The wheels are all of one project, and for the right architecture."""
    wheels = for_python(wheels, target.python)
    best = best_wheels(wheels, target)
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
