"""Checks that two members of a pool would measure the same packages."""

from fleet_coordinator.analysis.statistics.comparisons import twin_key
from fleet_coordinator.analysis.suites.hosts import HostSuite
from fleet_coordinator.wording.names import cell_name, listed
from fleet_proto.errors import HostError
from fleet_proto.schema.records_pb2 import Cell


def check_same_packages(member: HostSuite, model: HostSuite) -> None:
    twins = {twin_key(known.cell): known.cell for known in model.cells}
    for cell in (known.cell for known in member.cells if twin_key(known.cell) in twins):
        ours, theirs = _releases(cell), _releases(twins[twin_key(cell)])
        differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
        if changes := [f"{name} {ours.get(name, 'absent')}, not {theirs.get(name, 'absent')}" for name in differing]:
            raise HostError(
                f"{cell_name(cell)} has other packages here than on {model.host}: {listed(changes, 3)}",
                "pin them and `python` in the spec, or take this host out of the pool",
            )


def _releases(cell: Cell) -> dict[str, str]:
    releases = {"Python": ".".join(cell.recipe.environment.python.version.split(".")[:2])}
    for package in cell.lock.packages:
        releases[package.name] = package.version + (f" of {package.build.tree[:8]}" if package.build.tree else "")
    return releases
