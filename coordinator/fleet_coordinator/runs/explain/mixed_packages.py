"""Chooses a hybrid's packages from those of a gap's two sides."""

from collections.abc import Sequence

from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind
from fleet_coordinator.analysis.facts.conda import OF_PYTHON, comes_with_python, dependencies, followers, paired
from fleet_proto.schema.records_pb2 import Cell, Package


def _move(names: Sequence[str], wanted: dict[str, Package], packages: dict[str, Package]) -> None:
    for name in names:
        packages.pop(name, None)
        packages.update({name: wanted[name]} if name in wanted else {})


def mixed(fast: Cell, slow: Cell, changes: Sequence[Change]) -> list[Package]:
    """A library that only one side has, as a dependency, is there whenever a package needs it."""
    wanted, had = paired(fast, slow)
    spare = followers(wanted, had) | followers(had, wanted)
    packages = dict(had)
    for change in changes:
        if change.kind is ChangeKind.PACKAGE:
            _move([change.name, *change.members], wanted, packages)
        elif change.kind is ChangeKind.PYTHON and fast.host == slow.host:
            _move([*OF_PYTHON, *change.members], wanted, packages)
    chosen = [package for name, package in packages.items() if name not in spare]
    return [*chosen, *dependencies(chosen, spare.values())]


def with_whole_environments(fast: Cell, slow: Cell, changes: Sequence[Change]) -> list[Package]:
    """Where an existing environment is not copied, its packages come and go with its interpreter."""
    wanted, packages = paired(fast, slow)
    for change in changes:
        if change.kind is ChangeKind.PYTHON and fast.host == slow.host:
            own = {name: each for name, each in packages.items() if not comes_with_python(each)}
            packages = {name: each for name, each in wanted.items() if comes_with_python(each)} | own
        elif change.kind is ChangeKind.PACKAGE:
            _move([change.name], wanted, packages)
    return list(packages.values())
