"""Locks one cell: finds its Python, resolves and fetches its packages and libraries, and gives it its recipe."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages import sources
from fleet_coordinator.packages.resolution.query import Pin, Query
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.packages.targets import choose_wheel
from fleet_coordinator.planning.gpu_checks import check_driver, check_gpu
from fleet_coordinator.planning.locking.host_access import HostPython, find_python, source_context
from fleet_coordinator.planning.locking.projects import CellProjects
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

T = TypeVar("T")
# By project: its version, and what the cell's spec says about it.
Versions = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Fellows:
    """How a cell agrees with the other cells, while they are all being locked."""

    # The name and the hash of each file and tree that the run used before it was resumed.
    earlier: set[tuple[str, str]]
    # Waits for the versions that this cell should follow, and passes its own on.
    preferred: Callable[[], Awaitable[Versions]]
    announce: Callable[[Versions], None]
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
        choices, _ = wheel_choices(self._spec, self._draft, cell.arch)
        workspace = await store_workspace(self._context, self._settings, self._spec.path.parent)
        _check_unchanged(workspace, fellows.earlier)
        python, context = await self.python_and_sources()
        wheels = [choose_wheel(choice, context.target) for choice in choices]
        # A local version such as +cu130 shows a mismatch with the driver before the wheel is fetched.
        self._check_driver({wheel.project: wheel.version for wheel in wheels if "+" in wheel.version})
        builds = replace(context.builds, held_tools=fellows.held_tools, all_requirements=fellows.build_requirements)
        context = replace(context, builds=builds)
        named = await self._build(context, fellows)
        settings, built = self._settings, {wheel.project for wheel in named}
        named |= {each: (await sources.lock(each, context)).package for each in wheels if each.project not in built}

        requirements, inherited = _split_requests(settings, python.inherited)
        wheel_files = tuple((wheel, files.path(package.wheel.sha256)) for wheel, package in named.items())
        query = Query(requirements, context.indexes, context.target, wheel_files, inherited=inherited)
        pins, followed = await self._resolve(context.resolver, query, fellows.preferred)
        resolved = {pin.name: pin.version for pin in pins} | {wheel.project: wheel.version for wheel in named}
        fellows.announce(followed | {name: (version, self._request(name)) for name, version in resolved.items()})
        self._check_driver(resolved)

        libraries = [*(("", library) for library in settings.preload), *sorted(settings.replace_libraries.items())]
        swaps = [await lock_swap(pattern, library, context) for pattern, library in libraries]
        fetched = await wait_for_all(sources.lock(pin, context) for pin in pins)
        kept = [package for package in python.inherited if package.name in inherited and package.name not in resolved]
        for each in fetched:
            self._check_listed_hashes(each.package, each.sdist_sha256)
        for package in named.values():
            self._check_listed_hashes(package)
        self._add_to_lock([*(each.package for each in fetched), *named.values(), *kept])
        environment = make_environment(python.environment, cell.lock, [each.swap for each in swaps])
        cell.recipe.CopyFrom(make_recipe(from_table(cell.settings), workspace, environment, self._context.secrets))
        cell.unchecked.extend(f"{each.package.name} {each.package.version}" for each in fetched if each.is_unchecked)
        cell.unchecked.extend(each.swap.source for each in swaps if each.is_unchecked)
        set_id(cell)

    async def _build(self, context: SourceContext, fellows: Fellows) -> dict[Wheel, Package]:
        """Builds the cell's sources. Their names are known from then on, so each becomes the request of its name."""
        projects = await CellProjects.read(self._settings, context, fellows.earlier, self._context.secrets)
        fellows.announce_build_requirements(projects.requirements)
        built = await projects.build(context)
        requests = {name: Request(source=each.project) for name, each in built.items()}
        self._settings = self._settings.with_layer({"requests": requests})
        return {each.wheel: each.package for each in built.values()}

    async def python_and_sources(self) -> tuple[HostPython, SourceContext]:
        """Finds the cell's interpreter, and returns it with the context in which the cell's packages are found."""
        setup, cell, settings, stored = Setup(), self._cell, self._settings, from_table(self._cell.settings)
        timeout = self._spec.measure.timeout_seconds
        if settings.setup:
            setup = Setup(key=cell.id, lines=stored["setup"], timeout_seconds=timeout)
        _, wanted = wheel_choices(self._spec, self._draft, cell.arch)
        python = await find_python(self._context, self._agent, wanted, settings.inherit, setup)
        table = vars(settings) | {"build": stored.get("build", {})}
        context = source_context(self._context, self._agent, python, table, cell.variant, timeout)
        # Editing the benchmark should not cost a new build, unless it is a module of the package.
        entry = settings.workload or settings.script
        is_apart = entry and not entry.path.with_name("__init__.py").exists()
        left_out = self._spec.path, *([entry.path] if entry and is_apart else [])
        return python, replace(context, builds=replace(context.builds, left_out=left_out))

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
        return await resolver.resolve(replace(query, preferred=shared)), followed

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
        for package in sorted(packages, key=lambda package: package.name):
            self._cell.lock.packages.append(package)
        for package in self._cell.lock.packages:
            package.request = self._request(package.name)
            package.origin = self._context.secrets.mask_urls(package.origin)

    def _check_listed_hashes(self, package: Package, sdist_sha256: str = "") -> None:
        request, sha256 = self._settings.requests.get(package.name), sdist_sha256 or package.wheel.sha256
        name = f"the sdist of {package.name} {package.version}" if sdist_sha256 else package.wheel.path
        if request and request.hashes and sha256 not in request.hashes:
            raise FleetError(
                f"wrong hash: {name} has the SHA-256 {sha256}, which its requirement does not list",
                "if you trust it, add it to the requirements file",
            )


def _split_requests(settings: Settings, inherited: Sequence[Package]) -> tuple[tuple[str, ...], dict[str, str]]:
    """Returns the requirements to install, and the versions of the inherited packages that the cell keeps.

    An inherited package is replaced only by a `wheel`, a build, or a requirement in the spec that it does not meet.
    """
    kept = {
        package.name: package.version
        for package in inherited
        if package.name not in settings.requests or _meets(package.version, settings.requests[package.name])
    }
    wanted = (request for project, request in settings.requests.items() if project not in kept)
    return tuple(sorted(text for request in wanted for text in request.requirements)), kept


def _meets(version: str, request: Request) -> bool:
    if request.is_model_default or request.wheels or request.source:
        return request.is_model_default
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


async def wait_for_all(work: Iterable[Awaitable[T]]) -> list[T]:
    """Waits for all the work, and then raises the first error in list order, so the error does not depend on timing."""
    tasks = list(map(asyncio.ensure_future, work))
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
