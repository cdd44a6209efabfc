"""Locks all cells of a host, in an order that makes them agree on the versions that the spec leaves open."""

import asyncio
from collections.abc import Sequence
from functools import partial

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.packages.sources.source import SourceContext
from fleet_coordinator.planning.locking.cell_locker import CellLocker, Versions, wait_for_all
from fleet_coordinator.planning.plans import baselines, unlocked_cell
from fleet_coordinator.progress import Failed
from fleet_coordinator.spec.spec import Draft, Spec
from fleet_coordinator.wording.names import full_name
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Cell

# How long the other hosts wait for the first host to connect, before they choose their own versions.
_FIRST_HOST_SECONDS = 10


class Locker:
    """Each cell prefers the versions of its baseline, and each host's baseline those of the first host's."""

    def __init__(self, spec: Spec, context: RunContext, locked: Sequence[Cell] = ()) -> None:
        """`locked` are the cells that a resumed run already has. New cells must have the same files as those."""
        self.spec = spec
        self._context = context
        self._earlier_files = {(file.path, file.sha256) for cell in locked for file in cell.recipe.files}
        self._first_host_answered = asyncio.Event()
        self._first_versions: asyncio.Future[Versions] = asyncio.get_running_loop().create_future()
        if locked:
            self.host_ended(spec.hosts[0], _versions(locked[0]))

    def host_ended(self, host: str, versions: Versions | None = None) -> None:
        """Releases the hosts that wait for the first host's versions, in case it ended without locking any."""
        if host == self.spec.hosts[0]:
            self._first_host_answered.set()
            _set_once(self._first_versions, versions or {})

    async def lock(self, agent: Agent, drafts: Sequence[Draft], cells: Sequence[Cell]) -> dict[str, Problem]:
        """Locks, in place, each cell that has no recipe yet. Returns the problems of those that failed, by cell id."""
        by_variant, by_matrix = baselines(self.spec, drafts)
        leaders = by_matrix | by_variant
        versions: list[asyncio.Future[Versions]] = [asyncio.get_running_loop().create_future() for _ in drafts]
        problems = {}
        if agent.name == self.spec.hosts[0] and drafts:
            self._first_host_answered.set()
            versions[leaders.get(0, 0)].add_done_callback(lambda done: _set_once(self._first_versions, done.result()))

        async def preferred(index: int) -> Versions:
            if index in leaders:
                return await asyncio.shield(versions[leaders[index]])
            return {} if agent.name == self.spec.hosts[0] else await self._versions_of_first_host()

        async def lock_one(index: int) -> None:
            cell = cells[index]
            try:
                if not cell.HasField("recipe"):
                    locker = CellLocker(self._context, agent, self.spec, drafts[index], cell)
                    await locker.lock(
                        self._earlier_files, partial(preferred, index), partial(_set_once, versions[index])
                    )
            except Exception as failure:
                error = self._context.to_cell_error(failure)
                problems[cell.id] = error.problem
                self._context.progress.report(Failed(full_name(cell), error))
            finally:
                _set_once(versions[index], _versions(cell))

        await wait_for_all(map(lock_one, range(len(drafts))))
        return problems

    async def sources(self, agent: Agent, draft: Draft) -> SourceContext:
        """Returns the context in which a cell's packages would be found, without locking the cell."""
        cell = unlocked_cell(draft, agent.welcome.facts.arch, self._context.secrets)
        _, context = await CellLocker(self._context, agent, self.spec, draft, cell).python_and_sources()
        return context

    async def _versions_of_first_host(self) -> Versions:
        try:
            await asyncio.wait_for(self._first_host_answered.wait(), _FIRST_HOST_SECONDS)
        except TimeoutError:
            return {}
        return await asyncio.shield(self._first_versions)


def _versions(cell: Cell) -> Versions:
    return {p.name: (p.version, p.request) for p in cell.lock.packages if not p.inherited}


def _set_once(future: asyncio.Future[Versions], versions: Versions) -> None:
    if not future.done():
        future.set_result(versions)
