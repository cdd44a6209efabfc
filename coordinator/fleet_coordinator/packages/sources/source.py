"""The interface that every source of packages implements, and what a source may use."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import SharedTasks
from fleet_coordinator.packages.conda.environments import CondaEnvironments
from fleet_coordinator.packages.files import Files
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.libraries.containers import PackageContents, open_wheel
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.progress import Progress
from fleet_proto.schema.agent_pb2 import BuiltWheel, File, GitAnswer, SourceTree, WheelBuild
from fleet_proto.schema.records_pb2 import Package
from fleet_proto.trees.contents import Contents

W = TypeVar("W")


class HostAccess(Protocol):
    """What a source may ask of its cell's host. All paths are the host's."""

    async def copy(self, path: str) -> File:
        """Copies a file into the coordinator's files."""

    async def ask_git(self, folder: str, arguments: Sequence[str], stdin: bytes) -> GitAnswer: ...

    async def read_tree(self, folder: str, ref: str, store: str) -> SourceTree: ...

    async def build(self, request: WheelBuild, tools: Sequence[Package], contents: Contents, title: str) -> BuiltWheel:
        """Ships what the host lacks, and has it build. A wheel is then in the coordinator's files."""


async def _no_requirements() -> tuple[str, ...]:
    return ()


@dataclass(frozen=True)
class BuildContext:
    """What a cell's builds have in common with one another, and with those of the other cells."""

    # The spec's `build`, with placeholders for its secrets.
    settings: Mapping[str, Any] = field(default_factory=dict)
    has_project: bool = False
    # By project: the versions that the interpreter has, and the versions of build requirements to keep if possible.
    inherited: Mapping[str, str] = field(default_factory=dict)
    held_tools: Mapping[str, str] = field(default_factory=dict)
    # Waits for the build requirements of all the host's cells.
    all_requirements: Callable[[], Awaitable[tuple[str, ...]]] = _no_requirements
    # Untracked files that are no part of a project, such as the spec.
    left_out: tuple[Path, ...] = ()
    # The trees whose build requirements are being locked.
    waiting: tuple[str, ...] = ()


@dataclass(frozen=True)
class SourceContext:
    host: str
    access: HostAccess
    builds: BuildContext
    target: Target
    indexes: CellIndexes
    conda: CondaEnvironments
    # The packages that come with the interpreter: inherited ones, and conda's.
    base: Sequence[Package]
    # The rest belong to the whole run, and not to one cell.
    files: Files
    resolver: Resolver
    # FLEET_HOME, and the cache in it.
    home: Path
    cache: Path
    shared_tasks: SharedTasks
    measurement_lock: MeasurementLock
    progress: Progress


@dataclass(frozen=True)
class Locked:
    package: Package
    # Differs whenever the package's contents do, so it can be a cache key.
    content_id: str
    # The source could not be reached, so this is its last known build.
    is_unchecked: bool = False
    # The file in `package.wheel` is an sdist, and has yet to be built.
    is_sdist: bool = False
    # The SHA-256 of the index's sdist, if the wheel was built from one.
    sdist_sha256: str = ""


@dataclass(frozen=True)
class Release:
    version: str
    is_prerelease: bool
    # Why the target cannot use this release; empty if it can.
    obstacle: str = ""


class Source(ABC, Generic[W]):
    """Supplies one package for one cell. `wanted` says which, in the source's own terms."""

    def __init__(self, wanted: W, context: SourceContext) -> None:
        self.wanted = wanted
        self.context = context

    @abstractmethod
    async def lock(self) -> Locked:
        """Decides which build the target gets. If that is a wheel or an sdist, stores it in the coordinator's files."""

    def open(self, locked: Locked) -> AbstractAsyncContextManager[PackageContents]:
        """Opens the locked package, so that shared libraries can be taken out. By default it is a wheel."""
        return open_wheel(self.context.files, locked.package.wheel)

    async def releases(self) -> list[Release]:
        """Returns the releases that a bisection can try, oldest first. A source of one fixed file has none."""
        return []
