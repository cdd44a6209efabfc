"""Adjusts the placeholders of masked variables, so that masking alone never makes two cells seem to differ."""

import copy
from collections.abc import Sequence

from fleet_proto.privacy.secret_spans import PLACEHOLDER
from fleet_proto.schema.evidence_pb2 import ProcessMap

_UNKNOWN = "<secret:000000000000>"


def comparable_copies(processes: Sequence[ProcessMap | None]) -> list[ProcessMap | None]:
    """Returns a copy of each process map, with variables that can be compared with those of the other copies."""
    copies = [copy.deepcopy(process) for process in processes]
    known = [process for process in copies if process]
    # A variable that only one cell's settings name is masked in the other cells, even where its value is the same.
    shown = {
        placeholder: process.variables[name]
        for process in known
        for name, placeholder in process.placeholders.items()
        if name in process.variables
    }
    for process in known:
        process.variables.update({name: shown[value] for name, value in process.variables.items() if value in shown})
    for name in {name for process in known for name in process.variables}:
        _forget_digests(name, [process for process in known if name in process.variables])
    return copies


def _forget_digests(name: str, processes: list[ProcessMap]) -> None:
    """Blanks a variable's digests if they were made with different salts, as in an imported run and a local one."""
    if len({process.salt_id for process in processes}) > 1:
        is_private = any(PLACEHOLDER.fullmatch(process.variables[name]) for process in processes)
        for process in processes:
            process.variables[name] = _UNKNOWN if is_private else PLACEHOLDER.sub(_UNKNOWN, process.variables[name])
