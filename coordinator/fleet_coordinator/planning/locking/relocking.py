"""Finds a locked release again, as a wheel for another host or Python. Reruns and hybrids both need this."""

from collections.abc import Iterable

from packaging.requirements import Requirement

from fleet_coordinator.packages import sources
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.packages.targets import Target
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell, Package


def already_locked(package: Package, target: Target, cells: Iterable[Cell]) -> Package | None:
    """Returns the package if its wheel fits the target, or else the same release from a cell whose wheel does."""
    locked = (other for cell in cells for other in cell.lock.packages if not other.inherited)
    same = (other for other in locked if (other.name, other.version) == (package.name, package.version))
    return next((each for each in (package, *same) if target.accepts(each.wheel.path)), None)


async def relock(package: Package, context: SourceContext, secrets: Secrets) -> Package:
    """Locks the package's exact version from the indexes."""
    # `==1.0` would also match 1.0+cpu.
    found = (await sources.lock(Requirement(f"{package.name}==={package.version}"), context)).package
    found.origin, found.request = secrets.mask_urls(found.origin), package.request
    return found
