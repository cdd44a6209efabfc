"""Where a trial was in the last second before its timeout."""

from dataclasses import dataclass

from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, largest
from fleet_coordinator.analysis.hotspots.native import native_times
from fleet_coordinator.analysis.hotspots.stacks import Stack, stacks_of
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import HostFacts

_MOST_STACKS = 5


@dataclass(frozen=True)
class Stuck:
    # With its part of the samples, the commonest first.
    stacks: list[tuple[Stack, float]]
    # Their shares are of that second, which is all gap.
    hotspots: list[Hotspot]
    processes: list[str]


def stuck_of(cell: CellEvidence) -> Stuck | None:
    if cell.stuck is None:
        return None
    side = Side(CellEvidence(cell.cell, process=cell.process, profile=cell.stuck), HostFacts(), "", 1)
    stacks = sorted((item for item in stacks_of(side, {}).seconds.items() if item[0]), key=lambda item: -item[1])
    running = cell.stuck.states.get("running", 0) / max(1, sum(cell.stuck.states.values()))
    python = [(str(stack[-1]), stack[-1].package, share) for stack, share in stacks]
    native = [(time.name, time.library.package, time.seconds * running) for time in native_times(side)]
    hotspots = []
    for level, places in (("python", python), ("native", native)):
        shares: dict[tuple[str, str], float] = {}
        for name, package, share in places:
            shares[name, package] = shares.get((name, package), 0) + share
        hotspots += largest(
            Hotspot(level, name, share, Cost(), Cost(), package)  # type: ignore[arg-type]
            for (name, package), share in shares.items()
        )
    return Stuck(stacks[:_MOST_STACKS], hotspots, list(cell.stuck.last_processes))
