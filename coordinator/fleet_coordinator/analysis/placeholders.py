"""Makes the placeholders of private variables differ between processes only where the values are known to."""

from collections.abc import Sequence

from fleet_proto.evidence_pb2 import ProcessMap
from fleet_proto.secret_places import PLACEHOLDER

UNKNOWN = "<secret:000000000000>"


def make_comparable(processes: Sequence[ProcessMap]) -> None:
    """In place."""
    # A variable that only one cell's settings name is private in the other cells, even where its value is the same.
    shown = {
        placeholder: process.variables[name]
        for process in processes
        for name, placeholder in process.placeholders.items()
        if name in process.variables
    }
    salts: dict[str, set[str]] = {}
    for process in processes:
        process.variables.update({name: shown[value] for name, value in process.variables.items() if value in shown})
        for name in (name for name, value in process.variables.items() if PLACEHOLDER.search(value)):
            salts.setdefault(name, set()).add(process.salt_id)
    # Digests under two salts, as of an imported run and of one's own, say nothing about each other.
    for name in (name for name, ids in salts.items() if len(ids) > 1):
        for process in (process for process in processes if name in process.variables):
            process.variables[name] = PLACEHOLDER.sub(UNKNOWN, process.variables[name])
