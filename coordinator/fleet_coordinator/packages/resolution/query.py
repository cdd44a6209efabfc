"""The resolver's input and output."""

from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.spec.settings.wheels import Wheel


@dataclass(frozen=True)
class Query:
    requirements: tuple[str, ...]
    indexes: CellIndexes
    target: Target
    # The wheels that the spec names, each with the path of its file on this machine.
    wheels: tuple[tuple[Wheel, Path], ...] = ()
    # By project: the version to choose if the requirements allow it.
    preferred: dict[str, str] = field(default_factory=dict)
    # By project: the version that the host already has, and that all other packages must accept.
    inherited: dict[str, str] = field(default_factory=dict)
    with_dependencies: bool = True

    @property
    def cache_key(self) -> str:
        wheels = [(wheel.filename, wheel.extras, path.name) for wheel, path in self.wheels]
        asked = self.requirements, wheels, self.indexes.general, self.indexes.by_project, self.target
        return repr((*asked, sorted(self.preferred.items()), self.inherited, self.with_dependencies))

    @property
    def is_pinned(self) -> bool:
        """Whether every requirement names one exact version."""
        return all(
            any(each.operator in ("==", "===") and "*" not in each.version for each in Requirement(text).specifier)
            for text in self.requirements
        )

    @property
    def supplied_projects(self) -> set[str]:
        """The projects that need no file from an index."""
        return {*(wheel.project for wheel, _ in self.wheels), *self.inherited}


@dataclass(frozen=True)
class Pin:
    """The file on an index that was chosen for a project."""

    name: str
    version: str
    filename: str
    url: str
    sha256: str
    # The index could not be reached, and may have another build by now.
    unchecked: bool = False


def project_of(requirement: str) -> str:
    return Requirement(requirement).name
