"""Finds a locked release again, in a wheel for another host or Python."""

from collections.abc import Iterable

from fleet_coordinator.context import RunContext
from fleet_coordinator.packages.indexes import stored_indexes
from fleet_coordinator.packages.resolution.query import Question
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.sdist import Fetcher
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import from_table, map_texts


def at_hand(package: Package, target: Target, cells: Iterable[Cell]) -> Package | None:
    """Itself if it fits, or else the same release from one of the cells."""
    known = (other for cell in cells for other in cell.lock.packages if not other.inherited)
    releases = (package, *(other for other in known if (other.name, other.version) == (package.name, package.version)))
    return next((each for each in releases if target.rank(Wheel.named(each.wheel.path, "", "").tags) is not None), None)


async def from_index(context: RunContext, package: Package, target: Target, owner: Cell) -> Package:
    settings = map_texts(from_table(owner.settings), context.secrets.reveal)
    # `==1.0` would also take 1.0+cpu.
    wanted = (f"{package.name}==={package.version}",)
    question = Question(wanted, (), stored_indexes(settings), settings.get("sources", {}), target, {}, {}, False)
    pins = await Resolver(context.home, context.measurement_lock).resolve(question)
    (found,) = await Fetcher(context.home, context.files, context.measurement_lock).packages(question, pins)
    found.origin, found.request = context.secrets.mask_urls(found.origin), package.request
    return found
