"""Whether a hybrid is what it was meant to be. The agent has already checked its swapped libraries."""

from collections.abc import Iterable

from fleet_coordinator.analysis.evidence import CellEvidence
from fleet_coordinator.analysis.returned import deviation, steady_value
from fleet_proto.evidence_pb2 import ProcessMap
from fleet_proto.protocol import THREAD_VARIABLES


def _seen(key: str, process: ProcessMap) -> object:
    """What a process shows of the thing that a change moves; None where it shows nothing."""
    kind, _, name = key.partition(" ")
    if kind == "env":
        return process.variables.get(name)
    if kind == "threads":
        return [process.variables.get(variable) for variable in THREAD_VARIABLES]
    if kind == "package":
        own = {library.sha256 for library in process.libraries if library.package == name}
        return "shadowed" if name.replace("-", "_") in process.shadowing else own or None
    # An OpenMP runtime may pin the calling thread, whatever `cpus` says.
    is_pinned = any(variable.endswith(("AFFINITY", "_PLACES", "_PROC_BIND")) for variable in process.variables)
    return list(process.cpus) if kind == "cpus" and not is_pinned else None


def why_void(changes: Iterable[str], fast: CellEvidence, slow: CellEvidence, hybrid: CellEvidence) -> str:
    """Empty if the hybrid counts as evidence."""
    if fast.process and slow.process and hybrid.process:
        for key in changes:
            wanted, was, got = (_seen(key, process) for process in (fast.process, slow.process, hybrid.process))
            if got == was != wanted and (got is not None or key.startswith("env ")):
                return f"the change of {key.rpartition(' ')[2]} did not take effect"
    first, second, own = map(steady_value, (fast, slow, hybrid))
    # One round cannot tell a steady value from a random one, but the ends agreeing can.
    if first and second and own and not deviation(first, second) and deviation(first, own) and deviation(second, own):
        return f"it returns {own.preview}, where both ends return {first.preview}"
    return ""
