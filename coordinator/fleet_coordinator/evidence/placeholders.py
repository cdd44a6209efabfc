"""Makes the placeholders of private variables differ between processes only where the values are known to."""

from collections.abc import Sequence

from fleet_proto.privacy.secret_places import PLACEHOLDER
from fleet_proto.schema.evidence_pb2 import ProcessMap

_UNKNOWN = "<secret:000000000000>"


def make_comparable(processes: Sequence[ProcessMap]) -> None:
    """In place."""
    # A variable that only one cell's settings name is private in the other cells, even where its value is the same.
    shown = {
        placeholder: process.variables[name]
        for process in processes
        for name, placeholder in process.placeholders.items()
        if name in process.variables
    }
    for process in processes:
        process.variables.update({name: shown[value] for name, value in process.variables.items() if value in shown})
    if len({process.salt_id for process in processes}) > 1:
        for name in {name for process in processes for name in process.variables}:
            _forget_digests(name, [process for process in processes if name in process.variables])


def _forget_digests(name: str, processes: list[ProcessMap]) -> None:
    """Digests under two salts, as of an imported run and of one's own, say nothing about each other."""
    if len({process.salt_id for process in processes}) > 1:
        is_private = any(PLACEHOLDER.fullmatch(process.variables[name]) for process in processes)
        for process in processes:
            process.variables[name] = _UNKNOWN if is_private else PLACEHOLDER.sub(_UNKNOWN, process.variables[name])
