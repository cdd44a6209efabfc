"""The interface that every source of packages implements, and what a source may use."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from fleet_coordinator.measurement_lock import MeasurementLock
from fleet_coordinator.packages.caches import SharedTasks
from fleet_coordinator.packages.files import Files
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.libraries.containers import PackageContents, open_wheel
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.progress import Progress
from fleet_proto.schema.agent_pb2 import File
from fleet_proto.schema.records_pb2 import Package

W = TypeVar("W")


@dataclass(frozen=True)
class SourceContext:
    host: str
    # Copies the file at a path on the host into the coordinator's files.
    copy_from_host: Callable[[str], Awaitable[File]]
    target: Target
    indexes: CellIndexes
    # The rest belong to the whole run, and not to one cell.
    files: Files
    resolver: Resolver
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
