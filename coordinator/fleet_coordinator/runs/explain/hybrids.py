"""Makes hybrids. A hybrid is a gap's slow cell with some changes, and everything else locked as it was."""

import copy
from typing import Any

from fleet_coordinator.analysis.experiments.changes import CODE_KINDS, PRELOAD_ORDER, Change, ChangeKind, swap_key
from fleet_coordinator.analysis.facts.builds import build_differences, mixed_settings
from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.trial_kinds import kind_of
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import ensure_cached
from fleet_coordinator.packages.sources.source import Locked, SourceContext
from fleet_coordinator.planning.locking.host_access import HostPython, find_python, source_context
from fleet_coordinator.planning.locking.relocking import already_locked, rebuild, relock
from fleet_coordinator.planning.locking.swaps import lock_swap
from fleet_coordinator.planning.plans import set_id
from fleet_coordinator.planning.recipes import make_environment, make_recipe
from fleet_coordinator.planning.workspace import Workspace
from fleet_coordinator.runs.explain.change_layers import layers_for
from fleet_coordinator.spec.settings.layers import apply_layers
from fleet_coordinator.spec.settings.libraries import LibraryReference
from fleet_coordinator.wording.names import cell_name, listed
from fleet_proto.schema.agent_pb2 import Environment, Setup, Swap
from fleet_proto.schema.evidence_pb2 import Interpreter
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import from_table, to_table


def named_hybrid(slow: Cell, changes: list[Change]) -> Cell:
    """Returns a hybrid with a name and an id but no recipe. A hybrid that cannot be made is stored in this form."""
    names = [change.label for change in changes]
    return unmade_cell(slow, f"{cell_name(slow)} with {listed(names, 3)}", [change.key for change in changes])


def unmade_cell(slow: Cell, name: str, keys: list[str]) -> Cell:
    cell = Cell(host=slow.host, arch=slow.arch, variant=name)
    cell.settings.CopyFrom(to_table({"changes": keys}))
    set_id(cell)
    return cell


class Hybrids:
    """Makes the hybrids of one gap, for the slow side's host."""

    def __init__(self, context: RunContext, agent: Agent, fast: Cell, slow: Cell) -> None:
        self._context = context
        self._agent = agent
        self._fast, self._slow = fast, slow

    async def make(self, changes: list[Change]) -> Cell:
        self._context.shared_tasks.forget_failures()
        cell = named_hybrid(self._slow, changes)
        # Python goes first, since it decides the inherited packages. The order of preloads is set after all are added.
        changes = sorted(changes, key=lambda each: (each.kind is not ChangeKind.PYTHON, each.key == PRELOAD_ORDER))
        settings, fast, slow = (from_table(side.settings) for side in (self._slow, self._fast, self._slow))
        for change in changes:
            settings = apply_layers(settings, layers_for(change, settings, fast, slow))

        python = await self._python(changes)
        swaps = await self._swaps(changes, self._sources(python, settings, cell.variant))
        for _, package in sorted(self._packages(changes, python.python).items()):
            cell.lock.packages.append(await self._with_build(package, changes, python, cell.variant))
        settings["requirements"] = [f"{package.name}=={package.version}" for package in cell.lock.packages]
        settings = {key: value for key, value in settings.items() if value and key != "wheel"}

        environment = make_environment(python, cell.lock, swaps)
        cell.settings.CopyFrom(to_table(settings))
        cell.recipe.CopyFrom(make_recipe(settings, self._workspace(changes), environment, self._context.secrets))
        set_id(cell)
        return cell

    def _sources(self, python: Environment, settings: dict[str, Any], variant: str) -> SourceContext:
        owner = self._fast if python.python == self._fast.recipe.environment.python else self._slow
        inherited = [each for each in owner.lock.packages if each.inherited and python.python.package_folders]
        return source_context(self._context, self._agent, HostPython(python, inherited), settings, variant)

    def _owner(self, package: Package) -> Cell:
        return self._slow if package in self._slow.lock.packages else self._fast

    async def fit_package(self, package: Package, python: Environment, variant: str) -> Package:
        """Returns the same release as a wheel that fits this host and Python."""
        if package.inherited:
            return package
        sources = self._sources(python, from_table(self._owner(package).settings), variant)
        locked = already_locked(package, sources.target, (self._fast, self._slow))
        return locked or await relock(package, sources, self._context.secrets)

    async def _with_build(self, package: Package, changes: list[Change], python: Environment, variant: str) -> Package:
        """Builds a built package again, unless a side built its source as the hybrid would."""
        if not package.HasField("build"):
            return await self.fit_package(package, python, variant)
        sides = sorted((self._fast, self._slow), key=lambda cell: cell is not self._owner(package))
        twins = {cell.id: each for cell in sides for each in cell.lock.packages if each.name == package.name}
        fast, slow = (twins.get(cell.id, package) for cell in (self._fast, self._slow))
        builds = [(twin if twin.HasField("build") else package).build for twin in (fast, slow)]
        titles = {change.name for change in changes if change.kind is ChangeKind.BUILD}
        differing = {each.title for each in build_differences(*builds)}
        for cell in (cell for cell in sides if cell.id in twins and twins[cell.id].build.tree == package.build.tree):
            own = cell.recipe.environment
            has_settings = differing <= titles if cell is self._fast else differing.isdisjoint(titles)
            is_here = cell.host == self._slow.host and own.python == python.python
            if has_settings and is_here and own.setup.lines == python.setup.lines:
                return twins[cell.id]
        settings, tools = mixed_settings(builds[0], builds[1], titles), {**builds[0].tools, **builds[1].tools}
        sources = self._sources(python, from_table(self._owner(package).settings), variant)
        return await rebuild(package, settings, tools, sources, self._context.secrets)

    async def _python(self, changes: list[Change]) -> Environment:
        """Returns an environment that has the hybrid's interpreter and setup lines."""
        fast, slow = self._fast.recipe.environment, self._slow.recipe.environment
        chosen = slow
        for change in changes:
            if change.kind is ChangeKind.PYTHON and self._fast.host == self._slow.host:
                chosen = fast
            elif change.kind is ChangeKind.PYTHON:
                assert change.fast
                chosen = (await find_python(self._context, self._agent, change.fast, False, Setup())).environment
        python = copy.deepcopy(chosen)
        python.setup.CopyFrom((fast if any(each.kind is ChangeKind.SETUP for each in changes) else slow).setup)
        return python

    def _packages(self, changes: list[Change], python: Interpreter) -> dict[str, Package]:
        fast, packages = ({each.name: each for each in cell.lock.packages} for cell in (self._fast, self._slow))
        for change in changes:
            if change.kind is ChangeKind.PYTHON:
                # Inherited packages come and go with their interpreter.
                packages = {name: each for name, each in packages.items() if not each.inherited}
                if python.package_folders:
                    packages = {name: each for name, each in fast.items() if each.inherited} | packages
            elif change.kind is ChangeKind.PACKAGE and change.name in fast:
                packages[change.name] = fast[change.name]
            elif change.kind is ChangeKind.PACKAGE:
                packages.pop(change.name, None)
        return packages

    def _workspace(self, changes: list[Change]) -> Workspace:
        fast, workspace = Workspace.of(self._fast.recipe), Workspace.of(self._slow.recipe)
        for change in changes:
            # A program's arguments may name files, and the code and the arguments may come from different sides.
            if change.kind is ChangeKind.ARGS:
                workspace = workspace.with_files_of(fast)
            elif change.kind in CODE_KINDS:
                has_arguments = kind_of(self._fast.recipe).has_command_line
                workspace = fast.with_files_of(workspace) if has_arguments else fast
        return workspace

    async def _swaps(self, changes: list[Change], sources: SourceContext) -> list[Swap]:
        swaps = list(self._slow.recipe.environment.swaps)
        for change in changes:
            if change.key == PRELOAD_ORDER:
                order = {_key(swap): index for index, swap in enumerate(self._fast.recipe.environment.swaps)}
                swaps.sort(key=lambda swap: order.get(_key(swap), len(order)))
            elif change.kind in (ChangeKind.LIBRARY, ChangeKind.REMEDY):
                added = await self._swaps_added_by(change, sources)
                replaced = {change.key, *map(_key, added)}
                swaps = [*(swap for swap in swaps if _key(swap) not in replaced), *added]
        # A spec's swaps are in this order too, so equal environments get equal keys and are built only once.
        return sorted(swaps, key=lambda swap: swap.pattern)

    async def _swaps_added_by(self, change: Change, sources: SourceContext) -> list[Swap]:
        fix = change.fix.settings
        if change.inside:
            ((pattern, library),) = fix["replace_libraries"].items()
            donor = change.source(self._fast, self._slow)
            package = next(each for each in donor.lock.packages if each.name == change.inside)
            await ensure_cached(self._context, package.wheel, [donor])
            locked = Locked(package, package.wheel.sha256)
            return [(await lock_swap(pattern, LibraryReference.parse(library), sources, locked)).swap]
        if change.kind is ChangeKind.REMEDY:
            entries = [
                *(("", library) for library in fix.get("preload", [])),
                *fix.get("replace_libraries", {}).items(),
            ]
        else:
            swaps = [swap for swap in self._fast.recipe.environment.swaps if _key(swap) == change.key]
            if self._fast.arch == self._slow.arch:
                return swaps
            entries = [(swap.pattern, swap.source) for swap in swaps]
        return [(await lock_swap(name, LibraryReference.parse(text), sources)).swap for name, text in entries if text]


def _key(swap: Swap) -> str:
    return swap_key(swap.pattern, swap.library.path)
