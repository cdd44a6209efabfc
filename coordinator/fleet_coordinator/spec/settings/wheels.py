"""The wheels that a spec names, and which architectures and Pythons their tags allow."""

import re
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from fleet_proto.errors import FleetError
from fleet_proto.urls import local_path

_NEWEST_MINOR = 20


@dataclass(frozen=True)
class Wheel:
    filename: str
    url: str
    # Empty if the spec or the index gives no hash.
    sha256: str
    project: str
    version: str
    tags: frozenset[Tag]
    # For example "[fast,gpu]".
    extras: str = ""

    @classmethod
    def named(cls, filename: str, url: str, sha256: str) -> "Wheel":
        project, version, _, tags = parse_wheel_filename(filename)
        if not re.fullmatch(r"[\w.+!-]+", filename):
            raise ValueError(filename)
        return cls(filename, url, sha256, project, str(version), tags)

    @property
    def text(self) -> str:
        """The wheel as a spec would name it."""
        location = str(local_path(self.url) or self.url)
        return f"{location}#sha256={self.sha256}" if self.sha256 else location

    @property
    def built_for(self) -> set[str]:
        """The architectures in the wheel's tags. A portable wheel has "any"."""
        return {_arch(tag.platform) for tag in self.tags}

    @property
    def pythons(self) -> set[int]:
        """The minor versions of Python 3 that can install the wheel."""
        minors: set[int] = set()
        for tag in self.tags:
            found = re.fullmatch(r"(cp|py)3(\d*)", tag.interpreter)
            if found:
                oldest = int(found[2] or 0)
                onwards = found[1] == "py" or tag.abi == "abi3"
                minors.update(range(oldest, _NEWEST_MINOR + 1) if onwards else [oldest])
        return minors


def read_metadata(wheel: Path) -> bytes:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return archive.read(name)


def _arch(platform: str) -> str:
    if platform == "any" or platform.endswith("universal2"):
        return "any"
    arch = re.sub(r"^(many|musl)?linux\d*(_\d+_\d+)?_|^macosx_\d+_\d+_|^win_?", "", platform)
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(arch, arch)


def for_arch(wheels: Sequence[Wheel], arch: str, variant: str | None) -> list[Wheel]:
    """Returns the wheels, all of one project, that the architecture can run. `variant` is used in the error's hint."""
    fitting = [wheel for wheel in wheels if not wheel.built_for.isdisjoint({arch, "any"})]
    if not fitting:
        built = " and ".join(sorted({name for wheel in wheels for name in wheel.built_for}))
        names = f"{wheels[0].filename} is" if len(wheels) == 1 else f"the wheels of {wheels[0].project} are"
        table = f"variants.{variant}.arch.{arch}" if variant else f"arch.{arch}"
        raise FleetError(
            f"{names} built for {built}, and this host is {arch}", f"give it a wheel of its own under [{table}]"
        )
    return fitting


def default_python(choices: Sequence[Sequence[Wheel]]) -> str:
    """Returns the Python version nearest to the coordinator's for which every project has a wheel."""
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
