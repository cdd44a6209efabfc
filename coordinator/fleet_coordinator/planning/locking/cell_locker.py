"""Locks one cell: finds its Python, resolves and fetches its packages and libraries, and gives it its recipe."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from fleet_coordinator.analysis.facts.conda import is_conda, is_native, provided
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages import sources
from fleet_coordinator.packages.caches import wait_for_all
from fleet_coordinator.packages.conda.environments import in_lock_order
from fleet_coordinator.packages.resolution.failures import IndexUnreachable
from fleet_coordinator.packages.resolution.query import Pin, Query
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.packages.targets import choose_wheel
from fleet_coordinator.planning.gpu_checks import check_driver, check_gpu
from fleet_coordinator.planning.locking.bases import Base, BaseFinder, Versions
from fleet_coordinator.planning.locking.generators import add_generator
from fleet_coordinator.planning.locking.host_access import source_context
from fleet_coordinator.planning.locking.listed import ListedPackages
from fleet_coordinator.planning.locking.projects import CellProjects
from fleet_coordinator.planning.locking.relocking import check_released
from fleet_coordinator.planning.locking.swaps import lock_swap
from fleet_coordinator.planning.plans import set_id
from fleet_coordinator.planning.recipes import make_environment, make_recipe
from fleet_coordinator.planning.workspace import Workspace, store_workspace
from fleet_coordinator.progress import Caution
from fleet_coordinator.spec.settings.projects import WORKING_TREE
from fleet_coordinator.spec.settings.requirements import Request
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_coordinator.spec.spec import Draft, Spec, check_runnable, wheel_choices
from fleet_coordinator.wording.names import full_name
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Setup
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import from_table


@dataclass(frozen=True)
class Fellows:
    """How a cell agrees with the other cells, while they are all being locked."""

    # The name and the hash of each file and tree that the run used before it was resumed.
    earlier: set[tuple[str, str]]
    # Waits for the versions that this cell should follow, and passes its own on.
    preferred: Callable[[], Awaitable[Versions]]
    announce: Callable[[Versions], None]
    # The same for conda's packages, which are locked first.
    preferred_conda: Callable[[], Awaitable[Versions]]
    announce_conda: Callable[[Versions], None]
    # The same for build requirements, and the versions of those that the cells locked earlier were built with.
    build_requirements: Callable[[], Awaitable[tuple[str, ...]]]
    announce_build_requirements: Callable[[tuple[str, ...]], None]
    held_tools: dict[str, str]


class CellLocker:
    def __init__(self, context: RunContext, agent: Agent, spec: Spec, draft: Draft, cell: Cell) -> None:
        self._context = context
        self._agent = agent
        self._spec = spec
        self._draft, self._settings = draft, draft.settings
        self._cell = cell

    async def lock(self, fellows: Fellows) -> None:
        """Completes the cell in place. Cheap checks come first, so that errors show before any download or build."""
        cell, files = self._cell, self._context.files
        check_runnable(self._draft)
        check_gpu(self._settings, self._agent.welcome.facts)
        wheel_choices(self._spec, self._draft, cell.arch)
        workspace = await store_workspace(self._context, self._settings, self._spec.path.parent)
        _check_unchanged(workspace, fellows.earlier)
        base, context = await self.base_and_sources(fellows.preferred_conda)
        fellows.announce_conda(conda_versions(base.python.packages))
        listed = ListedPackages.read(base.listing, self._settings, context)
        self._settings, context = listed.under(self._settings), listed.with_indexes(context)
        cell.unreproduced.extend([*(base.listing.omissions if base.listing else ()), *base.notes])
        named = await self._named_wheels(context, fellows)

        self._check_driver({name: entry.version for name, entry in listed.pinned.items()})
        own = {wheel.project for wheel in named}
        pinned = {each.package.name: each for each in await listed.lock(context, own)}
        requirements, inherited = _split_requests(self._settings, provided(base.python.packages), pinned)
        lacking = listed.lacking(list(pinned.values()), {*inherited, *own, *self._settings.requests}, context)
        cell.unreproduced.extend(filter(None, lacking.values()))
        for misfit in (each for each in base.misfits if each.name not in {*own, *self._settings.requests}):
            check_released(misfit)
            requirements += (f"{misfit.name}=={misfit.version}",)
        wheel_files = tuple((wheel, files.path(package.wheel.sha256)) for wheel, package in named.items())
        query = Query((*requirements, *lacking), context.indexes, context.target, wheel_files, inherited=inherited)
        held = {name: each.package.version for name, each in pinned.items()}
        pins, followed = await self._resolve_around(held, context.resolver, query, fellows.preferred)
        resolved = held | {pin.name: pin.version for pin in pins} | {wheel.project: wheel.version for wheel in named}
        fellows.announce(followed | {name: (version, self._request(name)) for name, version in resolved.items()})
        self._check_driver({name: version for name, version in resolved.items() if held.get(name) != version})

        settings = self._settings
        libraries = [*(("", library) for library in settings.preload), *sorted(settings.replace_libraries.items())]
        swaps = [await lock_swap(pattern, library, context) for pattern, library in libraries]
        fetched = await wait_for_all(sources.lock(pin, context) for pin in pins)
        for each in fetched:
            if pinned.pop(each.package.name, None) is None:
                self._check_listed_hashes(each.package, each.sdist_sha256)
        for each in pinned.values():
            self._check_listed_hashes(each.package, each.sdist_sha256)
        for package in named.values():
            self._check_listed_hashes(package)
        fetched += pinned.values()
        kept = [each for each in base.python.packages if is_native(each) or each.name not in resolved]
        self._add_to_lock([*(each.package for each in fetched), *named.values(), *kept])
        environment = make_environment(base.python.environment, cell.lock, [each.swap for each in swaps])
        cell.recipe.CopyFrom(make_recipe(from_table(cell.settings), workspace, environment, self._context.secrets))
        await add_generator(cell.recipe, context)
        cell.unchecked.extend(["the conda environment"] if base.is_unchecked else [])
        cell.unchecked.extend(f"{each.package.name} {each.package.version}" for each in fetched if each.is_unchecked)
        cell.unchecked.extend(each.swap.source for each in swaps if each.is_unchecked)
        cell.unreproduced[:] = [*map(self._context.secrets.mask_urls, cell.unreproduced)]
        set_id(cell)

    async def _named_wheels(self, context: SourceContext, fellows: Fellows) -> dict[Wheel, Package]:
        """Returns the wheels that the cell names, and those that it builds."""
        choices, _ = wheel_choices(self._spec, replace(self._draft, settings=self._settings), self._cell.arch)
        wheels = [choose_wheel(choice, context.target) for choice in choices]
        # A local version such as +cu130 shows a mismatch with the driver before the wheel is fetched.
        self._check_driver({wheel.project: wheel.version for wheel in wheels if "+" in wheel.version})
        builds = replace(context.builds, held_tools=fellows.held_tools, all_requirements=fellows.build_requirements)
        context = replace(context, builds=builds)
        named = await self._build(context, fellows)
        built = {wheel.project for wheel in named}
        return named | {w: (await sources.lock(w, context)).package for w in wheels if w.project not in built}

    async def _build(self, context: SourceContext, fellows: Fellows) -> dict[Wheel, Package]:
        """Builds the cell's sources. Their names are known from then on, so each becomes the request of its name."""
        projects = await CellProjects.read(self._settings, context, fellows.earlier, self._context.secrets)
        fellows.announce_build_requirements(projects.requirements)
        built = await projects.build(context)
        requests = {name: Request(source=each.project) for name, each in built.items()}
        self._settings = self._settings.with_layer({"requests": requests})
        return {each.wheel: each.package for each in built.values()}

    async def base_and_sources(self, held: Callable[[], Awaitable[Versions]]) -> tuple[Base, SourceContext]:
        """Finds the cell's base, and returns it with the context in which the cell's other packages are found."""
        setup, cell, settings, stored = Setup(), self._cell, self._settings, from_table(self._cell.settings)
        timeout = self._spec.measure.timeout_seconds
        if settings.setup:
            setup = Setup(key=cell.id, lines=stored["setup"], timeout_seconds=timeout)
        choices, wanted = wheel_choices(self._spec, self._draft, cell.arch)
        is_default = not settings.python and all(len(choice[0].pythons) > 1 for choice in choices)
        base = await BaseFinder(self._context, self._agent, self._draft, setup, held).find(wanted, is_default)
        table = vars(settings) | {"build": stored.get("build", {})}
        context = source_context(self._context, self._agent, base.python, table, cell.variant, timeout)
        # Editing the benchmark should not cost a new build, unless it is a module of the package.
        entry = settings.workload or settings.script
        is_apart = entry and not entry.path.with_name("__init__.py").exists()
        left_out = self._spec.path, *([entry.path] if entry and is_apart else [])
        left_out += (settings.suite.path,) if settings.suite and settings.suite.is_apart else ()
        return base, replace(context, builds=replace(context.builds, left_out=left_out))

    async def _resolve_around(
        self, held: dict[str, str], resolver: Resolver, query: Query, preferred: Callable[[], Awaitable[Versions]]
    ) -> tuple[list[Pin], Versions]:
        """The `held` packages are a list's. They get other versions only where the spec's own packages need that."""
        try:
            return await self._resolve(resolver, replace(query, inherited=query.inherited | held), preferred)
        except FleetError as error:
            if not held or isinstance(error, IndexUnreachable):
                raise
        pins, followed = await self._resolve(resolver, replace(query, preferred=held), preferred)
        return [pin for pin in pins if held.get(pin.name) != pin.version], followed

    async def _resolve(
        self, resolver: Resolver, query: Query, preferred: Callable[[], Awaitable[Versions]]
    ) -> tuple[list[Pin], Versions]:
        """Returns this cell's pins, and the versions that `preferred` gave."""
        guess = await resolver.guess(query)
        followed = await preferred() if query.requirements or query.wheels else {}
        # A project that this cell asks for in another way, such as from another index, is meant to differ.
        shared = {name: version for name, (version, asked) in followed.items() if self._request(name) in ("", asked)}
        if guess is not None and all(shared.get(pin.name, pin.version) == pin.version for pin in guess):
            return guess, followed
        return await resolver.resolve(replace(query, preferred=shared | query.preferred)), followed

    def _request(self, project: str) -> str:
        """Returns everything that the spec says about a project. It is empty for a dependency that the spec omits."""
        settings = self._settings
        request = settings.requests.get(project, Request())
        asked = [*(wheel.url for wheel in request.wheels), *request.requirements]
        if request.source:
            asked += [request.source.origin, request.source.ref or WORKING_TREE]
        if request.requirements:
            asked += [settings.index_url or "", *(settings.extra_index_urls or ()), *(settings.find_links or ())]
        return self._context.secrets.mask_urls(" ".join(filter(None, [*asked, settings.sources.get(project)])))

    def _check_driver(self, versions: dict[str, str]) -> None:
        if warning := check_driver(self._settings, self._agent.welcome.facts, versions):
            self._context.progress.report(Caution(full_name(self._cell), warning))

    def _add_to_lock(self, packages: Sequence[Package]) -> None:
        """A cell without packages gets no lock at all, since an empty one would give it another id."""
        for package in in_lock_order(packages):
            self._cell.lock.packages.append(package)
        for package in self._cell.lock.packages:
            asked = self._context.secrets.mask_urls(package.request)
            package.request = asked if is_conda(package) else self._request(package.name)
            package.origin = self._context.secrets.mask_urls(package.origin)

    def _check_listed_hashes(self, package: Package, sdist_sha256: str = "") -> None:
        request, sha256 = self._settings.requests.get(package.name), sdist_sha256 or package.wheel.sha256
        name = f"the sdist of {package.name} {package.version}" if sdist_sha256 else package.wheel.path
        if request and request.hashes and sha256 not in request.hashes:
            raise FleetError(
                f"wrong hash: {name} has the SHA-256 {sha256}, which its requirement does not list",
                "if you trust it, add it to the requirements file",
            )


def _split_requests(
    settings: Settings, present: dict[str, str], pinned: Collection[str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Returns the requirements to resolve, and the versions of the base's projects that the cell keeps.

    One of those is replaced only by a `wheel`, a build, a list's entry, or a requirement that it does not meet.
    """
    kept = {
        name: version
        for name, version in present.items()
        if name not in pinned and (name not in settings.requests or _meets(version, settings.requests[name]))
    }
    wanted = (request for name, request in settings.requests.items() if name not in kept and name not in pinned)
    return tuple(sorted(text for request in wanted for text in request.requirements)), kept


def conda_versions(packages: Iterable[Package]) -> Versions:
    return {p.conda.name: (p.conda.version, p.request) for p in packages if is_conda(p) and not p.inherited}


def _meets(version: str, request: Request) -> bool:
    if request.is_default or request.wheels or request.source:
        return request.is_default
    specifiers = [Requirement(text).specifier for text in request.requirements]
    try:
        return all(specifier.contains(Version(version), prereleases=True) for specifier in specifiers)
    except InvalidVersion:
        return not any(specifiers)


def _check_unchanged(workspace: Workspace, earlier_files: set[tuple[str, str]]) -> None:
    earlier_paths = {path for path, _ in earlier_files}
    for file in workspace.files:
        if file.path in earlier_paths and (file.path, file.sha256) not in earlier_files:
            raise FleetError(f"{file.path} has changed since the run began", "undo that, or start a new run")
