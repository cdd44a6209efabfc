"""Where a trial was in the last second before its timeout."""

from dataclasses import dataclass

from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.frames import Stack
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, Level, largest, totals
from fleet_coordinator.analysis.hotspots.native import native_times
from fleet_coordinator.analysis.hotspots.stacks import stacks_of
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import HostFacts

_MOST_STACKS = 5


@dataclass(frozen=True)
class Stuck:
    # Each stack with its fraction of the samples, the most frequent first.
    stacks: list[tuple[Stack, float]]
    # There is no fast side to subtract, so the shares are fractions of that last second.
    hotspots: list[Hotspot]
    processes: list[str]


def stuck_of(cell: CellEvidence) -> Stuck | None:
    if cell.stuck is None:
        return None
    side = Side(CellEvidence(cell.cell, process=cell.process, profile=cell.stuck), HostFacts(), "", 1)
    stacks = sorted((item for item in stacks_of(side, {}).seconds.items() if item[0]), key=lambda item: -item[1])
    running = cell.stuck.states.get("running", 0) / max(1, sum(cell.stuck.states.values()))
    shares: dict[Level, dict[tuple[str, str], float]] = {
        "python": totals(((str(stack[-1]), stack[-1].package), share) for stack, share in stacks),
        "native": totals(((time.name, time.library.package), time.seconds * running) for time in native_times(side)),
    }
    hotspots = []
    for level, found in shares.items():
        hotspots += largest(
            Hotspot(level, name, share, Cost(), Cost(), owner) for (name, owner), share in found.items()
        )
    return Stuck(stacks[:_MOST_STACKS], hotspots, list(cell.stuck.last_processes))
