"""Says which other benchmarks of a suite an answer stands for."""

from fleet_cli.render.wording.gaps import shortened
from fleet_coordinator.wording.names import listed
from fleet_proto.schema.records_pb2 import GapGroup


def others_of(group: GapGroup) -> list[str]:
    return [other.benchmark for other in group.others]


def stands_for_sentence(group: GapGroup, done: str) -> str:
    """`done` is what only the leader was, such as "bisected". Returns "" for a group of one."""
    if not (others := others_of(group)):
        return ""
    shares, was = ("share", "were") if others[1:] else ("shares", "was")
    shared = f"its hotspot {shortened(group.hotspot)}" if group.hotspot else "its function"
    return f"It stands for {listed([*map(shortened, others)], 3)}, which {shares} {shared} but {was} not {done}."
