"""Builds the sources that a cell names, and decides between them and other requests for the same project."""

from dataclasses import dataclass, replace
from typing import Self

from fleet_coordinator.packages import sources
from fleet_coordinator.packages.sources.built import Buildable, read_source, settings_for
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.spec.settings.projects import Project
from fleet_coordinator.spec.settings.resolved import PROJECT, Settings
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Package


@dataclass(frozen=True)
class BuiltProject:
    project: Project
    package: Package

    @property
    def wheel(self) -> Wheel:
        file = self.package.wheel
        return replace(Wheel.named(file.path, self.project.origin, file.sha256), extras=self.project.extras)


def tree_name(origin: str, ref: str) -> str:
    return f"`{ref}` in {origin}" if ref else origin


@dataclass(frozen=True)
class CellProjects:
    settings: Settings
    # By their keys in `Settings.to_build`, in the order of the layers.
    wanted: dict[str, Buildable]
    # The build requirements that the trees name.
    requirements: tuple[str, ...]

    @classmethod
    async def read(
        cls, settings: Settings, context: SourceContext, earlier: set[tuple[str, str]], secrets: Secrets
    ) -> Self:
        """Reads the trees, which is quick. `earlier` has the name and id of each that a resumed run has built."""
        wanted = {}
        requirements: list[str] = []
        for key in (key for key in settings.order if key in settings.to_build):
            project = settings.to_build[key]
            buildable = Buildable(project, settings_for(context.builds, key == PROJECT))
            snapshot, system = await read_source(buildable, context)
            name = tree_name(secrets.mask_urls(project.origin), project.ref)
            if not project.is_on_host and name in dict(earlier) and (name, snapshot.tree.id) not in earlier:
                raise FleetError(f"{name} has changed since the run began", "undo that, or start a new run")
            if not settings.is_replaced(key, system.name):
                wanted[key] = buildable
                requirements += system.requires
        return cls(settings, wanted, tuple(requirements))

    async def build(self, context: SourceContext) -> dict[str, BuiltProject]:
        """Returns the packages by name. Of two sources of one project, the later layer's wins."""
        built = {}
        for key, buildable in self.wanted.items():
            package = (await sources.lock(buildable, context)).package
            package.build.is_project = key == PROJECT
            if not self.settings.is_replaced(key, package.name):
                built[package.name] = BuiltProject(buildable.project, package)
        return built
