"""Makes hybrids. A hybrid is a gap's slow cell with some changes, and everything else locked as it was."""

import copy
from typing import Any

from fleet_coordinator.analysis.experiments.changes import CODE_KINDS, COPY, PRELOAD_ORDER, Change, ChangeKind, swap_key
from fleet_coordinator.analysis.facts.builds import build_differences, mixed_settings
from fleet_coordinator.analysis.facts.conda import comes_with_python, is_conda, provided
from fleet_coordinator.context import RunContext
from fleet_coordinator.evidence.trial_kinds import kind_of
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import ensure_cached
from fleet_coordinator.packages.conda.environments import in_lock_order, wish_for
from fleet_coordinator.packages.sources.source import Locked, SourceContext
from fleet_coordinator.planning.locking.host_access import (
    HostPython,
    conda_environments,
    find_python,
    source_context,
    with_packages,
)
from fleet_coordinator.planning.locking.relocking import already_locked, rebuild, relock
from fleet_coordinator.planning.locking.swaps import lock_swap
from fleet_coordinator.planning.plans import set_id
from fleet_coordinator.planning.recipes import make_environment, make_recipe
from fleet_coordinator.planning.workspace import Workspace
from fleet_coordinator.runs.explain.change_layers import layers_for
from fleet_coordinator.runs.explain.mixed_packages import mixed, with_whole_environments
from fleet_coordinator.spec.settings.layers import apply_layers
from fleet_coordinator.spec.settings.libraries import LibraryReference
from fleet_coordinator.wording.names import cell_name, listed
from fleet_proto.schema.agent_pb2 import Environment, Setup, Swap
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import from_table, to_table


def named_hybrid(slow: Cell, changes: list[Change]) -> Cell:
    """Returns a hybrid with a name and an id but no recipe. A hybrid that cannot be made is stored in this form."""
    names = [change.label for change in changes if change.key != COPY or len(changes) == 1]
    return unmade_cell(slow, f"{cell_name(slow)} with {listed(names, 3)}", [change.key for change in changes])


def unmade_cell(slow: Cell, name: str, keys: list[str]) -> Cell:
    cell = Cell(host=slow.host, arch=slow.arch, variant=name, benchmark=slow.benchmark)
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

        base, packages = await self._base(changes, settings)
        python = base.environment
        swaps = await self._swaps(changes, self._sources(base, settings, cell.variant))
        fitted = [await self._with_build(package, changes, base, cell.variant) for package in packages]
        for package in in_lock_order(fitted):
            package.origin = self._context.secrets.mask_urls(package.origin)
            cell.lock.packages.append(package)
        settings["requirements"] = [f"{name}=={version}" for name, version in provided(cell.lock.packages).items()]
        settings = {key: value for key, value in settings.items() if value and key != "wheel"}

        environment = make_environment(python, cell.lock, swaps)
        cell.settings.CopyFrom(to_table(settings))
        cell.recipe.CopyFrom(make_recipe(settings, self._workspace(changes), environment, self._context.secrets))
        if cell.recipe.HasField("load"):
            cell.recipe.load.generator.extend(self._slow.recipe.load.generator)
        set_id(cell)
        return cell

    async def _base(self, changes: list[Change], settings: dict[str, Any]) -> tuple[HostPython, list[Package]]:
        """Returns the hybrid's interpreter with the packages that come with it, and all of its packages."""
        python = await self._python(changes)
        switches = (each for each in changes if each.kind in (ChangeKind.LIBRARY, ChangeKind.REMEDY))
        wishes = [wish_for(spec) for change in switches for spec in change.fix.settings.get("conda", ())]
        inherits = any(side.recipe.environment.python.package_folders for side in (self._fast, self._slow))
        if inherits and not (wishes or any(change.is_on_copies for change in changes)):
            packages = with_whole_environments(self._fast, self._slow, changes)
            return HostPython(python, [each for each in packages if comes_with_python(each)]), packages
        packages, version = mixed(self._fast, self._slow, changes), python.python.version
        if self._fast.host != self._slow.host and self._slow.recipe.environment.python.is_conda:
            wishes += [wish_for(f"python={each.fast}") for each in changes if each.kind is ChangeKind.PYTHON]
        channels = [*map(self._context.secrets.reveal, settings.get("channels", ()))]
        conda = conda_environments(self._context, self._agent, channels)
        if wishes or not all(conda.fits(package, version) for package in packages):
            moved = (each for each in packages if is_conda(each) and each not in self._slow.lock.packages)
            firm = [] if wishes else [conda.wish_to_have(each, version) for each in moved if each.name != "python_abi"]
            packages = (await conda.change(packages, [*firm, *wishes], version)).packages
        if any(change.kind is ChangeKind.PACKAGE for change in changes):
            sides = (side.recipe.environment for side in (self._fast, self._slow))
            python.activates = any(side.activates or side.python.prefix for side in sides)
        return with_packages(python, [each for each in packages if comes_with_python(each)]), packages

    def _sources(self, base: HostPython, settings: dict[str, Any], variant: str) -> SourceContext:
        return source_context(self._context, self._agent, base, settings, variant)

    def _owner(self, package: Package) -> Cell:
        return self._slow if package in self._slow.lock.packages else self._fast

    async def fit_package(self, package: Package, base: HostPython, variant: str) -> Package:
        """Returns the same release as a wheel that fits this host and Python."""
        owner, python = self._owner(package), base.environment.python
        is_misfit = package.installation.is_compiled and owner.recipe.environment.python.abi != python.abi
        if is_conda(package) or (package.inherited and (python.package_folders or not is_misfit)):
            return package
        sources = self._sources(base, from_table(owner.settings), variant)
        if package.inherited:
            return await relock(package, sources, self._context.secrets)
        locked = already_locked(package, sources.target, (self._fast, self._slow))
        return locked or await relock(package, sources, self._context.secrets)

    async def _with_build(self, package: Package, changes: list[Change], base: HostPython, variant: str) -> Package:
        """Builds a built package again, unless a side built its source as the hybrid would."""
        if not package.HasField("build"):
            return await self.fit_package(package, base, variant)
        python = base.environment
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
        sources = self._sources(base, from_table(self._owner(package).settings), variant)
        return await rebuild(package, settings, tools, sources, self._context.secrets)

    async def _python(self, changes: list[Change]) -> Environment:
        """Returns an environment that has the hybrid's interpreter and setup lines."""
        fast, slow = self._fast.recipe.environment, self._slow.recipe.environment
        chosen = slow
        for change in changes:
            if change.kind is ChangeKind.PYTHON and self._fast.host == self._slow.host:
                chosen = fast
            elif change.kind is ChangeKind.PYTHON and not slow.python.is_conda:
                assert change.fast
                chosen = (await find_python(self._context, self._agent, change.fast, False, Setup())).environment
        python = copy.deepcopy(chosen)
        python.setup.CopyFrom((fast if any(each.kind is ChangeKind.SETUP for each in changes) else slow).setup)
        return python

    def _workspace(self, changes: list[Change]) -> Workspace:
        fast, workspace = Workspace.of(self._fast.recipe), Workspace.of(self._slow.recipe)
        for change in changes:
            # A program's arguments may name files, and the code and the arguments may come from different sides.
            if change.kind in (ChangeKind.ARGS, ChangeKind.SERVER, ChangeKind.LOAD):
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
        if change.inside and "conda" in fix:
            return []
        if change.inside:
            ((pattern, library),) = fix["replace_libraries"].items()
            if not library.startswith("pypi:"):
                return [(await lock_swap(pattern, LibraryReference.parse(library), sources)).swap]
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
