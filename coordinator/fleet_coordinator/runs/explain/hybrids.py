"""Makes a hybrid: a gap's slow cell, with some things as the fast one has them. Nothing else is resolved again."""

from collections.abc import Iterable
from typing import Any

from fleet_coordinator.analysis.experiments.changes import PRELOAD_ORDER, Change, ChangeKind, swap_key
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import have
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.planning.locking.interpreters import Interpreters
from fleet_coordinator.planning.locking.relocking import at_hand, from_index
from fleet_coordinator.planning.plans import identify
from fleet_coordinator.planning.swaps import Swapper
from fleet_coordinator.runs.explain.moves import apply_settings, move_setting
from fleet_coordinator.wording.names import cell_name, listed
from fleet_proto.schema.agent_pb2 import Environment, Setup, Swap
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import environment_key, from_table, to_table


def named_hybrid(slow: Cell, changes: list[Change]) -> Cell:
    """Without a recipe, as one that could not be made is stored."""
    names = [change.label for change in changes]
    cell = Cell(host=slow.host, arch=slow.arch, variant=f"{cell_name(slow)} with {listed(names, 3)}")
    cell.settings.CopyFrom(to_table({"changes": [change.key for change in changes]}))
    identify(cell)
    return cell


class Hybrids:
    def __init__(self, context: RunContext, agent: Agent, fast: Cell, slow: Cell) -> None:
        self._context = context
        self._agent = agent
        self._fast, self._slow = fast, slow
        self._swapper = Swapper(context)

    async def make(self, changes: list[Change]) -> Cell:
        cell = named_hybrid(self._slow, changes)
        cell.recipe.CopyFrom(self._slow.recipe)
        settings, environment = from_table(self._slow.settings), cell.recipe.environment
        packages = {package.name: package for package in self._slow.lock.packages}
        # Python comes first, since it decides which wheels and libraries fit.
        for change in sorted(
            changes, key=lambda change: (change.kind is not ChangeKind.PYTHON, change.key == PRELOAD_ORDER)
        ):
            if change.kind is ChangeKind.PYTHON:
                await self._move_python(change, environment, packages)
            elif change.key == PRELOAD_ORDER:
                places = {_key(swap): place for place, swap in enumerate(self._fast.recipe.environment.swaps)}
                environment.swaps.sort(key=lambda swap: (swap.pattern, places.get(_key(swap), len(places))))
            elif change.kind is ChangeKind.PACKAGE:
                packages.pop(change.name, None)
                packages |= {
                    package.name: package for package in self._fast.lock.packages if package.name == change.name
                }
            elif change.kind in (ChangeKind.LIBRARY, ChangeKind.REMEDY):
                await self._swap(change, environment, settings)
                apply_settings(cell.recipe, change.fix.settings)
            else:
                move_setting(cell.recipe, self._fast.recipe, self._slow.recipe, change)
            settings = _with_fix(settings, change)

        cell.lock.packages.extend([await self.fitting(packages[name], environment) for name in sorted(packages)])
        del environment.wheels[:]
        environment.wheels.extend(package.wheel for package in cell.lock.packages if not package.inherited)
        environment.key = environment_key(environment)
        settings["requirements"] = [f"{package.name}=={package.version}" for package in cell.lock.packages]
        cell.settings.CopyFrom(to_table({key: value for key, value in settings.items() if value and key != "wheel"}))
        identify(cell)
        return cell

    async def _move_python(self, change: Change, environment: Environment, packages: dict[str, Package]) -> None:
        wanted = self._fast.recipe.environment
        if self._fast.host != self._slow.host:
            assert change.fast
            wanted = (await Interpreters(self._context).choose(self._agent, change.fast, False, Setup())).environment
        environment.python.CopyFrom(wanted.python)
        environment.ClearField("python_archive")
        if wanted.HasField("python_archive"):
            environment.python_archive.CopyFrom(wanted.python_archive)
        for name in [name for name, package in packages.items() if package.inherited]:
            del packages[name]
        if wanted.python.package_folders:
            packages |= {p.name: p for p in self._fast.lock.packages if p.inherited and p.name not in packages}

    async def fitting(self, package: Package, environment: Environment) -> Package:
        """The same release, in a wheel for this host and Python."""
        target = Target.of(self._agent.welcome.facts, environment.python)
        if package.inherited:
            return package
        owner = self._fast if package in self._fast.lock.packages else self._slow
        return at_hand(package, target, (self._fast, self._slow)) or await from_index(
            self._context, package, target, owner
        )

    async def _swap(self, change: Change, environment: Environment, settings: dict[str, Any]) -> None:
        fix, agent, python = change.fix.settings, self._agent, environment.python
        if change.inside:
            ((pattern, source),) = fix["replace_libraries"].items()
            donor = change.source(self._fast, self._slow)
            package = next(package for package in donor.lock.packages if package.name == change.inside)
            await have(self._context, package.wheel, [donor])
            swaps = [await self._swapper.from_wheel(agent, pattern, source, package.wheel, python)]
        elif change.kind is ChangeKind.REMEDY:
            entries = [*(("", source) for source in fix.get("preload", [])), *fix.get("replace_libraries", {}).items()]
            swaps = [
                await self._swapper.swap(agent, name, source, python, settings) for name, source in entries if source
            ]
        else:
            swaps = [swap for swap in self._fast.recipe.environment.swaps if _key(swap) == change.key]
            if self._fast.arch != self._slow.arch:
                swaps = [await self._swapper.swap(agent, s.pattern, s.source, python, settings) for s in swaps]
        _replace_swaps(environment, {change.key, *map(_key, swaps)}, swaps)


def _key(swap: Swap) -> str:
    return swap_key(swap.pattern, swap.library.path)


def _replace_swaps(environment: Environment, dropped: set[str], added: Iterable[Swap]) -> None:
    kept = [Swap.FromString(swap.SerializeToString()) for swap in environment.swaps if _key(swap) not in dropped]
    del environment.swaps[:]
    # In the order in which a spec's are locked, so that equal environments are built once.
    environment.swaps.extend(sorted([*kept, *added], key=lambda swap: swap.pattern))


def _with_fix(settings: dict[str, Any], change: Change) -> dict[str, Any]:
    """The settings say what the hybrid is, and where its packages can be had again. Only its recipe is run."""
    settings = dict(settings)
    table = {ChangeKind.ENV: "env", ChangeKind.PARAM: "params"}.get(change.kind)
    if table:
        settings[table] = {name: value for name, value in settings.get(table, {}).items() if name != change.name}
    else:
        settings.pop(change.kind, None)
    for key, value in change.fix.settings.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return settings
