"""Gets memray for each cell's Python, and sends it to the host. It is never installed into a cell's environment."""

import textwrap
from collections.abc import Sequence

from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.agent import Agent
from fleet_coordinator.hosts.shipping import ship
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution.query import Query
from fleet_coordinator.packages.resolution.resolver import Resolver
from fleet_coordinator.packages.targets import Target
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import File, Trial
from fleet_proto.schema.records_pb2 import Cell

# The first release that writes aggregated captures. Its other dependencies serve only its reports.
_REQUIREMENTS = "memray>=1.7", "rich", "typing-extensions"
_LONGEST_REASON = 160


async def ship_tracers(context: RunContext, agent: Agent, cells: Sequence[Cell]) -> dict[str, Trial]:
    """Returns, by the cell's id, the part of its trial that has the tracer, or that says why there is none."""
    parts = {}
    for cell in cells:
        try:
            parts[cell.id] = Trial(tracer=await _wheels(context, agent, cell))
        except Exception as failure:
            reason = textwrap.shorten(context.to_cell_error(failure).message, _LONGEST_REASON, placeholder=" …")
            version = cell.recipe.environment.python.version
            parts[cell.id] = Trial(tracer_problem=f"memray could not be had for Python {version}: {reason}")
    await ship(context, agent, [], [file for part in parts.values() for file in part.tracer])
    return parts


async def _wheels(context: RunContext, agent: Agent, cell: Cell) -> list[File]:
    facts, python = agent.welcome.facts, cell.recipe.environment.python
    target = Target(facts.arch, facts.libc, facts.libc_version, python.version, python.abi)
    indexes = CellIndexes.of_cell(cell, context.secrets)
    resolver = Resolver(context.home.cache, context.shared_tasks, context.measurement_lock)
    pins = await resolver.resolve(Query(_REQUIREMENTS, indexes, target, with_dependencies=False))
    if not all(pin.filename.endswith(".whl") for pin in pins):
        raise FleetError("it has no wheel for this host")
    return [await context.files.fetch(pin.url, pin.filename, pin.sha256, indexes.urls) for pin in pins]
