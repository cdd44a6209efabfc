"""Locks all cells of a host, in an order that makes them agree on the versions that the spec leaves open."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from fleet_coordinator.analysis.facts.conda import comes_with_python
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages.caches import wait_for_all
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.planning.locking.bases import Versions
from fleet_coordinator.planning.locking.cell_locker import CellLocker, Fellows, conda_versions
from fleet_coordinator.planning.locking.projects import tree_name
from fleet_coordinator.planning.plans import baselines, unlocked_cell
from fleet_coordinator.progress import Failed, HybridSkipped
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_coordinator.wording.names import full_name
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell

T = TypeVar("T")
# How long the other hosts wait for the first host to connect, before they choose their own versions.
_FIRST_HOST_SECONDS = 10


class _Agreement:
    """Has each cell prefer the versions of its baseline, and each host's baseline those of the first host's."""

    def __init__(self, versions_of: Callable[[Cell], Versions], held: Cell | None) -> None:
        self.versions_of = versions_of
        self._held = versions_of(held) if held else {}
        self._first_host_answered = asyncio.Event()
        self._first_versions: asyncio.Future[Versions] = asyncio.get_running_loop().create_future()

    def end_first_host(self, cell: Cell | None) -> None:
        self._first_host_answered.set()
        _set_once(self._first_versions, self.versions_of(cell) if cell else {})

    def among(self, count: int, leaders: dict[int, int], is_first_host: bool) -> list["_Place"]:
        """Returns the place of each of a host's cells. `leaders` has the index of each one's baseline."""
        versions: list[asyncio.Future[Versions]] = [asyncio.get_running_loop().create_future() for _ in range(count)]
        if is_first_host and count:
            self._first_host_answered.set()
            versions[leaders.get(0, 0)].add_done_callback(lambda done: _set_once(self._first_versions, done.result()))

        async def preferred(index: int) -> Versions:
            if index in leaders:
                return await asyncio.shield(versions[leaders[index]])
            return self._held if is_first_host else await self._versions_of_first_host()

        return [_Place(partial(preferred, index), partial(_set_once, versions[index])) for index in range(count)]

    async def _versions_of_first_host(self) -> Versions:
        try:
            await asyncio.wait_for(self._first_host_answered.wait(), _FIRST_HOST_SECONDS)
        except TimeoutError:
            return {}
        return await asyncio.shield(self._first_versions)


class _Place(NamedTuple):
    preferred: Callable[[], Awaitable[Versions]]
    announce: Callable[[Versions], None]


class Locker:
    def __init__(self, spec: Spec, context: RunContext, locked: Sequence[Cell] = (), held: Cell | None = None) -> None:
        """`locked` are the cells that a resumed run already has. New cells must have the same files as those.

        The first host's baseline prefers the versions of `held`, a cell of another run.
        """
        self.spec = spec
        self._context = context
        self._earlier = {(file.path, file.sha256) for cell in locked for file in cell.recipe.files}
        self._earlier |= {(file.path, file.sha256) for file in held.recipe.files} if held else set()
        built = (package for cell in locked for package in cell.lock.packages if package.HasField("build"))
        self._earlier |= {(tree_name(package.origin, package.build.ref), package.build.tree) for package in built}
        self._wheels = _Agreement(_versions, held)
        self._conda = _Agreement(lambda cell: conda_versions(cell.lock.packages), held)
        if locked:
            self.host_ended(spec.hosts[0], locked[0])

    def host_ended(self, host: str, cell: Cell | None = None) -> None:
        """Releases the hosts that wait for the first host's versions, in case it ended without locking any."""
        for agreement in (self._wheels, self._conda) if host == self.spec.hosts[0] else ():
            agreement.end_first_host(cell)

    async def lock(
        self, agent: Agent, drafts: Sequence[Draft], cells: Sequence[Cell], may_skip: bool = False
    ) -> dict[str, Problem]:
        """Locks, in place, each cell that has no recipe yet. Returns the problems of those that failed, by cell id.

        With `may_skip`, a failure is not reported as an error, since a search goes on without that cell.
        """
        by_variant, by_matrix = baselines(self.spec, drafts)
        shape = len(drafts), by_matrix | by_variant, agent.name == self.spec.hosts[0]
        wheels, conda = self._wheels.among(*shape), self._conda.among(*shape)
        to_build: list[asyncio.Future[tuple[str, ...]]] = [asyncio.get_running_loop().create_future() for _ in drafts]
        packages = (package for cell in reversed(cells) for package in cell.lock.packages)
        held_tools = {name: version for package in packages for name, version in package.build.tools.items()}
        problems = {}

        async def build_requirements() -> tuple[str, ...]:
            lists = [await asyncio.shield(future) for future in to_build]
            return tuple(sorted({text for texts in lists for text in texts}))

        async def lock_one(index: int) -> None:
            cell = cells[index]
            try:
                if not cell.HasField("recipe"):
                    fellows = Fellows(
                        earlier=self._earlier,
                        preferred=wheels[index].preferred,
                        announce=wheels[index].announce,
                        preferred_conda=conda[index].preferred,
                        announce_conda=conda[index].announce,
                        build_requirements=build_requirements,
                        announce_build_requirements=partial(_set_once, to_build[index]),
                        held_tools=held_tools,
                    )
                    await CellLocker(self._context, agent, self.spec, drafts[index], cell).lock(fellows)
            except Exception as failure:
                error = self._context.to_cell_error(failure)
                problems[cell.id] = error.problem
                skipped = HybridSkipped(agent.name, cell.variant, error)
                self._context.progress.report(skipped if may_skip else Failed(full_name(cell), error))
            finally:
                wheels[index].announce(self._wheels.versions_of(cell))
                conda[index].announce(self._conda.versions_of(cell))
                _set_once(to_build[index], ())

        await wait_for_all(map(lock_one, range(len(drafts))))
        return problems

    async def sources(self, agent: Agent, draft: Draft) -> SourceContext:
        """Returns the context in which a cell's packages would be found, without locking the cell."""
        cell = unlocked_cell(draft, agent.welcome.facts.arch, self._context.secrets)
        _, context = await CellLocker(self._context, agent, self.spec, draft, cell).base_and_sources(_no_versions)
        return context


async def _no_versions() -> Versions:
    return {}


def _versions(cell: Cell) -> Versions:
    return {p.name: (p.version, p.request) for p in cell.lock.packages if not comes_with_python(p)}


def _set_once(future: asyncio.Future[T], value: T) -> None:
    if not future.done():
        future.set_result(value)
