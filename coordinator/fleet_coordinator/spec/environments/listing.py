"""What an environment file, or an existing environment's folder, says is installed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleet_coordinator.spec.settings.requirements import Request

# "lock": all packages, with their files. "list": all packages that were installed, by version, unless it was cut short.
# "wishes": some packages, whose dependencies are to be resolved.
Extent = Literal["lock", "list", "wishes"]


@dataclass(frozen=True)
class LockedFile:
    """A wheel or an sdist. A lock may lack its URL or its hash."""

    filename: str
    url: str = ""
    sha256: str = ""


@dataclass(frozen=True)
class PipEntry:
    # Normalised. A folder or URL whose project is unknown until it is built goes by its location.
    name: str
    # Empty unless the file gives one exact version.
    version: str
    # What to install, as `requirements` would say it: a requirement with any hashes, a wheel, or a source.
    request: Request
    # For a release in a lock: all of its files. The host gets the one that fits it best.
    files: tuple[LockedFile, ...] = ()
    # The index that the file names for this package alone.
    index: str = ""
    # 0 if unknown.
    line: int = 0
    # The file names a build that this machine lacks, such as conda's, and the request is for an index's instead.
    is_stand_in: bool = False


@dataclass(frozen=True)
class CondaEntry:
    name: str
    # A match spec without a channel, as "numpy=2.2" or "libblas==3.9.0=31_h59b9bed_openblas".
    spec: str
    # Each is empty unless the file gives it exactly.
    version: str = ""
    build: str = ""
    # A name or a URL, if the file gives one for this package.
    channel: str = ""
    # For a lock: the package's archive, and whichever hashes the file gives.
    url: str = ""
    sha256: str = ""
    md5: str = ""
    line: int = 0


@dataclass(frozen=True)
class Platform:
    """What a file may choose its entries by."""

    # Conda's name, as "linux-64".
    subdir: str
    # The values of PEP 508's markers.
    markers: Mapping[str, str]


@dataclass(frozen=True)
class Listing:
    # The file's name as messages give it, and its form, as "uv.lock" or "pip freeze".
    name: str
    form: str
    # Both raise InputError if the file has nothing for that platform. A file without conda packages has no `conda`.
    pip: Callable[[Platform], Sequence[PipEntry]]
    conda: Callable[[str], Sequence[CondaEntry]] | None = None
    pip_extent: Extent = "wishes"
    conda_extent: Extent = "wishes"
    # The version of Python that the file states, as "3.11" or "3.11.7", or else its `requires-python`. A conda
    # environment has Python among its entries instead.
    python: str = ""
    requires_python: str = ""
    # The conda platforms that the file says it is for.
    subdirs: tuple[str, ...] = ()
    # As the file has them, which may be with "defaults" or "nodefaults".
    channels: tuple[str, ...] = ()
    # The settings that the file implies: `env` for its variables, and `index_url`, `extra_index_urls` or `find_links`.
    settings: Mapping[str, object] = field(default_factory=dict)
    # A sentence for each thing in the file that no other machine can have, and that the entries therefore lack.
    omissions: tuple[str, ...] = ()
    # The projects among those omissions, each with its version, or with "" if the file gives none.
    omitted: Mapping[str, str] = field(default_factory=dict)
    # What a dump says of its machine, by "OS", "CPU", "GPU" and "driver".
    machine: Mapping[str, str] = field(default_factory=dict)

    def where(self, line: int) -> str:
        """Names an entry's place for a message. 0 stands for an unknown line."""
        return f"{self.name}, line {line}" if line else self.name
