"""Locks a host's cells: their Python, their packages and their files."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages.files import check_hash
from fleet_coordinator.packages.indexes import spec_indexes
from fleet_coordinator.packages.resolution.query import Question
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.sources.sdist import Fetcher
from fleet_coordinator.packages.targets import Target, choose_wheel
from fleet_coordinator.planning.gpu_checks import check_driver, check_gpu
from fleet_coordinator.planning.locking.host_files import HostFiles
from fleet_coordinator.planning.locking.interpreters import Chosen, Interpreters
from fleet_coordinator.planning.locking.requests import request_text, split_requests
from fleet_coordinator.planning.plans import identify, references, unlocked_cell
from fleet_coordinator.planning.recipes import Recipes
from fleet_coordinator.planning.swaps import Swapper
from fleet_coordinator.spec.settings import wheels
from fleet_coordinator.spec.settings.resolved import Settings
from fleet_coordinator.spec.settings.wheels import Wheel
from fleet_coordinator.spec.spec import Draft, Spec, check_runnable, wheel_choices
from fleet_coordinator.wording.names import full_name
from fleet_proto.errors import FleetError, HostError
from fleet_proto.schema.agent_pb2 import File, Setup
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell, Package
from fleet_proto.values import environment_key, from_table

# By project: its version, and what the cell asked of it.
Versions = dict[str, tuple[str, str]]

# How long other hosts wait to follow the first host's versions, if that host has not even answered.
_FIRST_HOST_SECONDS = 10


class Locker:
    """The baseline is locked first and all other cells prefer its versions, so only what the spec asks for differs."""

    def __init__(self, spec: Spec, context: RunContext, locked: Sequence[Cell] = ()) -> None:
        """`locked` are the cells that the run already has, whose files any new ones must share."""
        self.spec = spec
        self._context = context
        self._resolver = Resolver(context.home, context.measurement_lock)
        self._fetcher = Fetcher(context.home, context.files, context.measurement_lock)
        self._interpreters = Interpreters(context)
        self._recipes = Recipes(spec, context, locked)
        self._host_files = HostFiles(context)
        self._swapper = Swapper(context)
        self._first_host_answered = asyncio.Event()
        self._first_versions: asyncio.Future[Versions] = asyncio.get_running_loop().create_future()
        if locked:
            self.host_ended(spec.hosts[0], _versions(locked[0]))

    def host_ended(self, host: str, versions: Versions | None = None) -> None:
        if host == self.spec.hosts[0]:
            self._first_host_answered.set()
            _settle(self._first_versions, versions or {})

    async def lock(self, agent: Agent, drafts: Sequence[Draft], cells: Sequence[Cell]) -> dict[str, Problem]:
        """Completes each cell that has no recipe, in place. Returns, by id, the problems of those that it could not."""
        of_variants, of_points = references(self.spec, drafts)
        leaders = of_points | of_variants
        versions: list[asyncio.Future[Versions]] = [asyncio.get_running_loop().create_future() for _ in drafts]
        problems = {}
        if agent.name == self.spec.hosts[0] and drafts:
            self._first_host_answered.set()
            versions[leaders.get(0, 0)].add_done_callback(lambda done: _settle(self._first_versions, done.result()))

        async def preferred(place: int) -> Versions:
            if place in leaders:
                return await asyncio.shield(versions[leaders[place]])
            return {} if agent.name == self.spec.hosts[0] else await self._versions_of_first_host()

        async def lock_one(place: int) -> None:
            cell = cells[place]
            try:
                if not cell.HasField("recipe"):
                    await self._lock(agent, drafts[place], cell, lambda: preferred(place), versions[place])
            except (HostError, sqlite3.Error):
                raise
            except Exception as failure:
                error = self._context.to_user_error(failure)
                problems[cell.id] = error.problem
                self._context.progress.error(full_name(cell), error)
            finally:
                _settle(versions[place], _versions(cell))

        for outcome in await asyncio.gather(*map(lock_one, range(len(drafts))), return_exceptions=True):
            if outcome is not None:
                raise outcome
        return problems

    async def _versions_of_first_host(self) -> Versions:
        try:
            await asyncio.wait_for(self._first_host_answered.wait(), _FIRST_HOST_SECONDS)
        except TimeoutError:
            return {}
        return await asyncio.shield(self._first_versions)

    async def _lock(
        self,
        agent: Agent,
        draft: Draft,
        cell: Cell,
        preferred: Callable[[], Awaitable[Versions]],
        versions: asyncio.Future[Versions],
    ) -> None:
        """Cheap checks come first, so that an error is known before any large download."""
        settings, stored = draft.settings, from_table(cell.settings)
        check_runnable(draft)
        check_gpu(settings, agent.welcome.facts)
        choices, wanted = wheel_choices(self.spec, draft, cell.arch)
        recipe = await self._recipes.recipe(settings, cell)
        python, setup = await self._python(agent, settings, cell, wanted)
        target = Target.of(agent.welcome.facts, python.environment.python)
        chosen = [choose_wheel(wheels.for_python(choice, target.python), target) for choice in choices]

        # A wheel's name may tell already, and the rest is known once its requirements are resolved.
        self._check_driver(
            agent, settings, cell, {wheel.project: wheel.version for wheel in chosen if "+" in wheel.version}
        )
        indexes = spec_indexes(settings.index_url, settings.extra_index_urls, settings.find_links, settings.sources)
        index_urls = [*indexes.urls, *settings.sources.values()]
        own = [(wheel, await self._wheel(agent, wheel, index_urls)) for wheel in chosen]
        requirements, inherited = split_requests(settings, python.inherited)

        def asked(project: str) -> str:
            return self._context.secrets.mask_urls(request_text(settings, project))

        question = Question(
            requirements=requirements,
            wheels=tuple((wheel, self._context.files.path(file.sha256)) for wheel, file in own),
            indexes=indexes,
            sources=settings.sources,
            target=target,
            preferred={},
            inherited=inherited,
        )
        guess = await self._resolver.guess(question)
        leading = await preferred() if requirements or own else {}
        # A project that this cell asks for in another way, such as from another index, is meant to differ.
        alike = {name: version for name, (version, request) in leading.items() if asked(name) in ("", request)}
        if guess is not None and all(alike.get(pin.name, pin.version) == pin.version for pin in guess):
            pins = guess
        else:
            pins = await self._resolver.resolve(replace(question, preferred=alike))
        resolved = {pin.name: pin.version for pin in pins} | {wheel.project: wheel.version for wheel in chosen}
        _settle(versions, leading | {name: (version, asked(name)) for name, version in resolved.items()})
        self._check_driver(agent, settings, cell, resolved)

        libraries = [*(("", source) for source in settings.preload), *sorted(settings.replace_libraries.items())]
        # The stored settings leave out an empty list, which here turns off the user's own indexes.
        searched = stored | {"extra_index_urls": settings.extra_index_urls, "find_links": settings.find_links}
        swaps = [await self._swapper.swap(agent, *entry, python.environment.python, searched) for entry in libraries]
        packages = await self._fetcher.packages(question, pins)
        packages += [Package(name=w.project, version=w.version, wheel=file, origin=w.url, kept=True) for w, file in own]
        packages += [
            Package(name=package.name, version=package.version, origin=package.folder, inherited=True)
            for package in python.inherited
            if package.name in inherited and package.name not in resolved
        ]
        for package in sorted(packages, key=lambda package: package.name):
            _check_listed_hashes(settings, package)
            package.request = asked(package.name)
            package.origin = self._context.secrets.mask_urls(package.origin)
            cell.lock.packages.append(package)

        environment = recipe.environment
        environment.CopyFrom(python.environment)
        environment.wheels.extend(package.wheel for package in cell.lock.packages if not package.inherited)
        environment.swaps.extend(swaps)
        environment.key = environment_key(environment)
        environment.setup.CopyFrom(setup)
        cell.recipe.CopyFrom(recipe)
        cell.unchecked.extend(f"{pin.name} {pin.version}" for pin in pins if pin.unchecked)
        cell.unchecked.extend(swap.source for swap in swaps if swap.source in self._swapper.unchecked)
        identify(cell)

    def _check_driver(self, agent: Agent, settings: Settings, cell: Cell, versions: dict[str, str]) -> None:
        if caution := check_driver(settings, agent.welcome.facts, versions):
            self._context.progress.show(full_name(cell), caution, unit="aside")

    async def _python(self, agent: Agent, settings: Settings, cell: Cell, wanted: str) -> tuple[Chosen, Setup]:
        setup = Setup()
        if settings.setup:
            lines = from_table(cell.settings)["setup"]
            setup = Setup(key=cell.id, lines=lines, timeout_seconds=self.spec.measure.timeout_seconds)
        return await self._interpreters.choose(agent, wanted, settings.inherit, setup), setup

    async def target(self, agent: Agent, draft: Draft) -> Target:
        """What a cell's wheels would have to fit."""
        cell = unlocked_cell(draft, agent.welcome.facts.arch, self._context.secrets)
        python, _ = await self._python(agent, draft.settings, cell, wheel_choices(self.spec, draft, cell.arch)[1])
        return Target.of(agent.welcome.facts, python.environment.python)

    async def _wheel(self, agent: Agent, wheel: Wheel, index_urls: Sequence[str]) -> File:
        if not wheel.host_path:
            return await self._context.files.fetch_wheel(wheel.url, wheel.filename, wheel.sha256, index_urls)
        file = await self._host_files.bring(agent, wheel.host_path)
        check_hash(wheel.url, file.sha256, wheel.sha256)
        return file


def _versions(cell: Cell) -> Versions:
    return {p.name: (p.version, p.request) for p in cell.lock.packages if not p.inherited}


def _settle(future: asyncio.Future[Versions], versions: Versions) -> None:
    if not future.done():
        future.set_result(versions)


def _check_listed_hashes(settings: Settings, package: Package) -> None:
    request, wheel = settings.requests.get(package.name), package.wheel
    built_here = package.kept and not package.origin.partition("?")[0].endswith(".whl")
    if request and request.hashes and wheel.sha256 not in request.hashes and not (package.inherited or built_here):
        raise FleetError(
            f"wrong hash: {wheel.path} has the SHA-256 {wheel.sha256}, which its requirement does not list",
            "if you trust it, add it to the requirements file",
        )
