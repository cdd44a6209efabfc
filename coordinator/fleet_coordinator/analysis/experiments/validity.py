"""Checks that a hybrid's changes took effect, and that it does the same work. The agent checks swapped libraries."""

from collections.abc import Collection

from fleet_coordinator.analysis.experiments.changes import ChangeKind
from fleet_coordinator.analysis.facts.returned import (
    deviation,
    is_nothing,
    is_same_kind,
    steady_value,
    stray_value,
    values_of,
)
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.protocol import THREAD_VARIABLES
from fleet_proto.schema.evidence_pb2 import ProcessMap
from fleet_proto.values import from_table

# If the ends return different values, wait this many rounds before judging the hybrid's: all may just be random.
_ROUNDS_TO_BE_STEADY = 4


def _seen(key: str, process: ProcessMap) -> object:
    """Returns the value that a process map shows for the change with this key, or None if the map cannot show it."""
    kind, _, name = key.partition(" ")
    if kind == ChangeKind.ENV:
        return process.variables.get(name)
    if kind == ChangeKind.THREADS:
        return [process.variables.get(variable) for variable in THREAD_VARIABLES]
    if kind == ChangeKind.PACKAGE:
        own = {library.sha256 for library in process.libraries if library.package == name}
        return "shadowed" if name.replace("-", "_") in process.shadowing else own or None
    # These variables make OpenMP pin the calling thread, so the recorded CPUs would not reflect `cpus`.
    is_pinned = any(variable.endswith(("AFFINITY", "_PLACES", "_PROC_BIND")) for variable in process.variables)
    return list(process.cpus) if kind == ChangeKind.CPUS and not is_pinned else None


def why_invalid(changes: Collection[str], fast: CellEvidence, slow: CellEvidence, hybrid: CellEvidence) -> str:
    """Returns the reason why the hybrid is not valid evidence, or "". A bisection's version has no `changes`."""
    if fast.process and slow.process and hybrid.process:
        for key in changes:
            wanted, was, got = (_seen(key, process) for process in (fast.process, slow.process, hybrid.process))
            if got == was != wanted and (got is not None or key.startswith(ChangeKind.ENV)):
                return f"the change of {key.rpartition(' ')[2]} did not take effect"
    return _why_other_work(fast, slow, hybrid, is_version=not changes)


def _why_other_work(fast: CellEvidence, slow: CellEvidence, hybrid: CellEvidence, is_version: bool) -> str:
    first, second = steady_value(fast), steady_value(slow)
    ends_agree = first is not None and second is not None and not deviation(first, second)
    if not ends_agree and len(hybrid.trials) < _ROUNDS_TO_BE_STEADY:
        return ""
    stray = stray_value(hybrid, (fast, slow))
    if stray is None:
        return ""
    if ends_agree:
        return f"it returns {_unlike(stray.preview, fast)}, where both ends return {values_of(fast)[0].preview}"
    # A version between two that differ may rightly return a third value, and so may a mixture of the ends' params.
    if is_version and any(end and is_same_kind(stray, end) for end in (first, second)):
        return ""
    if _params(hybrid) not in (_params(fast), _params(slow)) and not is_nothing(stray):
        return ""
    theirs = " and ".join(dict.fromkeys(values_of(end)[0].preview for end in (fast, slow)))
    return f"it returns {_unlike(stray.preview, fast, slow)}, where the ends return {theirs}"


def _unlike(preview: str, *ends: CellEvidence) -> str:
    """Describes a stray value, whose short preview may look the same as an end's."""
    return "other contents" if any(values_of(end)[0].preview == preview for end in ends) else preview


def _params(cell: CellEvidence) -> dict[str, object]:
    return from_table(cell.cell.recipe.workload.params)


def returns_an_ends_value(fast: CellEvidence, slow: CellEvidence, hybrid: CellEvidence) -> bool:
    """Whether the hybrid's return value shows that it did the work. None shows nothing, and programs have no value."""
    own = steady_value(hybrid)
    has_steady_end = any(steady_value(end) for end in (fast, slow))
    return own is not None and not is_nothing(own) and has_steady_end and stray_value(hybrid, (fast, slow)) is None
