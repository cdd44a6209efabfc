"""Finds the package changes that can only be made together, from the requirements in the wheels' metadata."""

import contextlib
from email.parser import BytesHeaderParser

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from fleet_coordinator.analysis.experiments.changes import ChangeKind
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.shipping import ensure_cached
from fleet_coordinator.spec.settings.wheels import read_metadata
from fleet_proto.schema.records_pb2 import Cell, Inquiry, Package


async def _requirements(context: RunContext, package: Package | None, cell: Cell, on: Cell) -> list[Requirement]:
    """Returns the requirements of one of `cell`'s packages that apply to the Python and architecture of `on`."""
    if package is None or package.inherited:
        return []
    await ensure_cached(context, package.wheel, [cell])
    metadata = read_metadata(context.files.path(package.wheel.sha256))
    texts = BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", [])
    python = on.recipe.environment.python.version
    platform = {"python_full_version": python, "python_version": python.rpartition(".")[0], "platform_machine": on.arch}
    platform |= {"sys_platform": "linux", "platform_system": "Linux", "extra": ""}
    requirements = []
    for text in texts:
        with contextlib.suppress(InvalidRequirement):
            requirements.append(Requirement(text))
    return [each for each in requirements if not each.marker or each.marker.evaluate(platform)]


def _meets(package: Package | None, requirement: Requirement) -> bool:
    try:
        return package is not None and requirement.specifier.contains(package.version, prereleases=True)
    except InvalidVersion:
        return True


async def record_needs(context: RunContext, inquiry: Inquiry, fast: Cell, slow: Cell) -> None:
    """Fills in each package change's `needs`: the dependencies that must move with it, and the dependents."""
    in_fast, in_slow = ({package.name: package for package in cell.lock.packages} for cell in (fast, slow))
    changes = {change.name: change for change in inquiry.changes if change.kind == ChangeKind.PACKAGE}
    moves_python = any(change.kind == ChangeKind.PYTHON for change in inquiry.changes)
    for name, change in changes.items():
        for requirement in await _requirements(context, in_fast.get(name), fast, slow):
            other = canonicalize_name(requirement.name)
            if other in changes and not _meets(in_slow.get(other), requirement):
                change.needs.append(changes[other].key)
        for requirement in await _requirements(context, in_slow.get(name), slow, slow):
            other = canonicalize_name(requirement.name)
            if other in changes and not _meets(in_fast.get(other), requirement):
                changes[other].needs.append(change.key)
        if moves_python and name in in_fast and in_fast[name].inherited:
            change.needs.append("python")
