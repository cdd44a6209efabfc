"""Locks a host's cells: their Python, their packages and their files."""

import asyncio
import dataclasses
import hashlib
import os
from collections.abc import Awaitable, Callable, Sequence

from fleet_coordinator.analysis.names import full_name
from fleet_coordinator.engine.agent import Agent, HostLost
from fleet_coordinator.engine.workbench import Workbench
from fleet_coordinator.packages import wheels
from fleet_coordinator.packages.fetcher import Fetcher
from fleet_coordinator.packages.files import Files
from fleet_coordinator.packages.memo import Once
from fleet_coordinator.packages.resolver import Question, Resolver
from fleet_coordinator.packages.targets import Target
from fleet_coordinator.planning.plans import identify, references
from fleet_coordinator.planning.workspace import Workspace, lay_out
from fleet_coordinator.spec.layer import cpu_numbers
from fleet_coordinator.spec.settings import Settings
from fleet_coordinator.spec.spec import Draft, Spec, check_runnable, wheel_choices
from fleet_deploy.indexes import Indexes, configured_indexes
from fleet_proto.agent_pb2 import Environment, File, PythonQuery, Recipe, Workload
from fleet_proto.errors import FleetError
from fleet_proto.evidence_pb2 import Interpreter, Problem
from fleet_proto.records_pb2 import Cell, Package
from fleet_proto.values import from_table, to_table

Versions = dict[str, str]

# How long other hosts wait to follow the first host's versions, if that host has not even answered.
_FIRST_HOST_SECONDS = 10


class Locker:
    """The baseline is locked first and all other cells prefer its versions, so only what the spec asks for differs."""

    def __init__(self, spec: Spec, bench: Workbench) -> None:
        self._spec = spec
        self._bench = bench
        self._files = Files(bench.home, bench.progress, bench.quiet)
        self._resolver = Resolver(bench.home, bench.quiet)
        self._fetcher = Fetcher(bench.home, self._files, bench.quiet)
        self._pythons: Once[Interpreter] = Once()
        self._own_files: Once[tuple[Workspace, list[File]]] = Once()
        self._first_host_answered = asyncio.Event()
        self._first_versions: asyncio.Future[Versions] = asyncio.get_running_loop().create_future()

    async def close(self) -> None:
        await self._files.close()

    def host_ended(self, host: str) -> None:
        if host == self._spec.hosts[0]:
            self._first_host_answered.set()
            _settle(self._first_versions, {})

    async def lock(self, agent: Agent, drafts: Sequence[Draft], cells: Sequence[Cell]) -> dict[str, Problem]:
        """Completes each cell in place. Returns, by id, the problems of those that it could not."""
        of_variants, of_points = references(self._spec, drafts)
        leaders = of_points | of_variants
        versions: list[asyncio.Future[Versions]] = [asyncio.get_running_loop().create_future() for _ in drafts]
        problems = {}
        if agent.name == self._spec.hosts[0] and drafts:
            self._first_host_answered.set()
            versions[leaders.get(0, 0)].add_done_callback(lambda done: _settle(self._first_versions, done.result()))

        async def preferred(place: int) -> Versions:
            if place in leaders:
                return await asyncio.shield(versions[leaders[place]])
            return {} if agent.name == self._spec.hosts[0] else await self._versions_of_first_host()

        async def lock_one(place: int) -> None:
            cell = cells[place]
            try:
                await self._lock(agent, drafts[place], cell, lambda: preferred(place), versions[place])
            except HostLost:
                raise
            except FleetError as error:
                problems[cell.id] = self._bench.masked(error).problem
                self._bench.progress.error(full_name(cell), self._bench.masked(error))
            finally:
                _settle(versions[place], {})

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
        settings = draft.settings
        check_runnable(draft)
        choices, version = wheel_choices(self._spec, draft, cell.arch)
        python = await self._pythons.get(
            (agent.name, version),
            lambda: agent.call(lambda link: link.stub.FindPython(PythonQuery(login=link.login, version=version))),
        )
        target = Target.of(agent.welcome.facts, python)
        chosen = [wheels.choose(choice, target) for choice in choices]
        recipe = await self._recipe(settings, cell)

        own = [(wheel, await self._files.fetch(wheel.url, wheel.filename, wheel.sha256)) for wheel in chosen]
        question = Question(
            requirements=tuple(sorted(text for request in settings.requests.values() for text in request.requirements)),
            wheels=tuple((wheel, self._files.path(file.sha256)) for wheel, file in own),
            indexes=_indexes(settings),
            sources=settings.sources,
            target=target,
            preferred=await preferred() if settings.requests else {},
        )
        pins = await self._resolver.resolve(question)
        _settle(
            versions,
            question.preferred | {pin.name: pin.version for pin in pins} | {w.project: w.version for w in chosen},
        )
        for pin in pins:
            request = settings.requests.get(pin.name)
            if request and request.hashes and pin.sha256 not in request.hashes:
                raise FleetError(
                    f"wrong hash: {pin.filename} has the SHA-256 {pin.sha256}, which its requirement does not list",
                    "if you trust it, add it to the requirements file",
                )

        packages = await self._fetcher.packages(question, pins)
        packages += [Package(name=w.project, version=w.version, wheel=file, origin=w.url, kept=True) for w, file in own]
        for package in sorted(packages, key=lambda package: package.name):
            package.request = self._bench.secrets.mask_urls(_request_text(settings, package.name))
            package.origin = self._bench.secrets.mask_urls(package.origin)
            cell.lock.packages.append(package)
        environment = Environment(python=python, wheels=[package.wheel for package in cell.lock.packages])
        environment.key = hashlib.sha256(environment.SerializeToString(deterministic=True)).hexdigest()[:16]
        recipe.environment.CopyFrom(environment)
        cell.recipe.CopyFrom(recipe)
        identify(cell)

    async def _recipe(self, settings: Settings, cell: Cell) -> Recipe:
        """All but the environment. Variables and params come from the cell, where secrets are already placeholders."""

        async def take_files() -> tuple[Workspace, list[File]]:
            workspace = lay_out(settings, self._spec.path.parent, self._bench.home.folder)
            files = [await self._files.fetch(path.as_uri(), place) for place, path in workspace.files.items()]
            for file in files:
                file.executable = os.access(workspace.files[file.path], os.X_OK)
            return workspace, files

        workspace, files = await self._own_files.get((settings.workload, settings.model, *settings.files), take_files)
        stored = from_table(cell.settings)
        return Recipe(
            workload=Workload(
                path=workspace.workload, function=workspace.function, params=to_table(stored.get("params", {}))
            ),
            files=files,
            folder=workspace.folder,
            env=stored.get("env", {}),
            unset=settings.unset,
            pass_env=settings.pass_env,
            threads=str(settings.threads or ""),
            cpus=cpu_numbers(settings.cpus or ""),
        )


def _settle(future: asyncio.Future[Versions], versions: Versions) -> None:
    if not future.done():
        future.set_result(versions)


def _request_text(settings: Settings, project: str) -> str:
    request = settings.requests.get(project)
    asked = [*(wheel.url for wheel in request.wheels), *request.requirements] if request else []
    return " ".join([*asked, *filter(None, [settings.sources.get(project)])])


def _indexes(settings: Settings) -> Indexes:
    """Each setting that the spec leaves out is the user's own."""
    indexes = configured_indexes()
    if settings.index_url is not None:
        indexes = dataclasses.replace(indexes, index_url=settings.index_url, no_index=False)
    if settings.extra_index_urls is not None:
        extra = tuple(settings.extra_index_urls)
        indexes = dataclasses.replace(indexes, extra_index_urls=extra, strategy=Indexes.strategy)
    if settings.find_links is not None:
        indexes = dataclasses.replace(indexes, find_links=tuple(settings.find_links))
    return dataclasses.replace(indexes, no_index=False) if settings.sources or settings.extra_index_urls else indexes
