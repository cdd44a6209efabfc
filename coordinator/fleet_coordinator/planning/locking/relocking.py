"""Finds a locked release again, as a wheel for another host or Python. Reruns and hybrids both need this."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from packaging.requirements import Requirement

from fleet_coordinator.analysis.facts.conda import comes_with_python
from fleet_coordinator.packages import sources
from fleet_coordinator.packages.sources.built import Buildable
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.spec.settings.projects import Project
from fleet_proto.errors import FleetError
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import from_table


def _release(package: Package) -> tuple[object, ...]:
    return package.name, package.version, package.build.tree, package.build.settings


def already_locked(package: Package, target: Target, cells: Iterable[Cell]) -> Package | None:
    """Returns the package if its wheel fits the target, or else the same release from a cell whose wheel does."""
    locked = (other for cell in cells for other in cell.lock.packages if not comes_with_python(other))
    same = (other for other in locked if _release(other) == _release(package))
    return next((each for each in (package, *same) if target.accepts(each.wheel.path)), None)


def check_released(package: Package) -> None:
    """Refuses to let an index's release stand in for an existing environment's own build."""
    if package.installation.is_direct:
        raise FleetError(
            f"{package.name} was compiled for another Python, and is not from an index",
            "give its source in `project` or `requirements`",
        )


async def relock(package: Package, context: SourceContext, secrets: Secrets) -> Package:
    """Locks the package's exact version from the indexes, or builds the same source again."""
    if package.HasField("build") and not package.build.is_release:
        return await rebuild(package, from_table(package.build.settings), package.build.tools, context, secrets)
    check_released(package)
    # `==1.0` would also match 1.0+cpu.
    found = (await sources.lock(Requirement(f"{package.name}==={package.version}"), context)).package
    found.origin, found.request = secrets.mask_urls(found.origin), package.request
    return found


async def rebuild(
    package: Package, settings: Mapping[str, Any], tools: Mapping[str, str], context: SourceContext, secrets: Secrets
) -> Package:
    """Builds a built package's source with these settings, and with these versions of its requirements if it can."""
    earlier = package.build
    is_commit = earlier.HasField("commit") and not earlier.is_modified
    project = Project.parse(secrets.reveal(package.origin)).at(earlier.commit.hash if is_commit else "")
    wanted = Buildable(project, settings, "" if is_commit else earlier.tree)
    found = (await sources.lock(wanted, replace(context, builds=replace(context.builds, held_tools=tools)))).package
    found.origin, found.request = package.origin, package.request
    found.build.ref, found.build.is_project, found.build.is_release = (
        earlier.ref,
        earlier.is_project,
        earlier.is_release,
    )
    return found
