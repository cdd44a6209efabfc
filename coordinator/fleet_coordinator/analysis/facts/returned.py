"""Whether two trials' workloads returned the same value."""

import math
from collections.abc import Sequence

from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import ValueDigest

# Relative to the largest number of a group. Two correct builds round differently, and narrow types round more.
_TOLERANCES = {8: 0.25, 16: 0.02, 32: 1e-4}
_TOLERANCE_OF_DOUBLES = 1e-5
# Results that should be zero, such as residuals, differ by any factor.
_NEGLIGIBLE = 1e-12
# Two ends whose numbers lie no further apart than this show how loosely the workload's result is defined.
_IMPRECISE = 0.01


def deviation(first: ValueDigest, second: ValueDigest) -> float:
    """0 within rounding. Otherwise the largest relative difference, or infinity where it is no matter of degree."""
    if first.checksum != second.checksum or [len(g.values) for g in first.floats] != [
        len(g.values) for g in second.floats
    ]:
        return math.inf
    worst = 0.0
    for ours, theirs in zip(first.floats, second.floats, strict=True):
        scale = max((abs(value) for value in (*ours.values, *theirs.values) if math.isfinite(value)), default=0)
        tolerance = _TOLERANCES.get(min(ours.bits, theirs.bits), _TOLERANCE_OF_DOUBLES)
        for a, b in zip(ours.values, theirs.values, strict=True):
            if not (math.isfinite(a) and math.isfinite(b)):
                if repr(a) != repr(b):
                    return math.inf
            elif abs(a - b) > max(tolerance * scale, _NEGLIGIBLE):
                worst = max(worst, abs(a - b) / scale)
    return worst


def steady_value(cell: CellEvidence) -> ValueDigest | None:
    """None where its own trials disagree, as with unseeded random numbers, for then a difference means nothing."""
    values = [trial.value for trial in cell.trials.values()]
    steady = values and values[0].checksum and not any(deviation(values[0], value) for value in values[1:])
    return values[0] if steady else None


def values_of(cell: CellEvidence) -> list[ValueDigest]:
    """Empty for a program, which returns nothing."""
    return [trial.value for trial in cell.trials.values() if trial.value.checksum]


def is_nothing(value: ValueDigest) -> bool:
    return value.preview == "None"


def _could_return(cell: CellEvidence, value: ValueDigest, allowance: float) -> bool:
    """Where the cell's own trials disagree, the value is held only to what they have in common."""
    seen = values_of(cell)
    if not seen:
        return True
    if steady := steady_value(cell):
        return deviation(steady, value) <= allowance
    if len({each.checksum for each in seen}) == 1:
        return value.checksum == seen[0].checksum
    return not is_nothing(value) or any(map(is_nothing, seen))


def stray_value(cell: CellEvidence, ends: Sequence[CellEvidence]) -> ValueDigest | None:
    """The first of the cell's values that is like neither end's."""
    first, second = map(steady_value, ends)
    apart = deviation(first, second) if first and second else 0
    allowance = 2 * apart if apart <= _IMPRECISE else 0
    strays = (value for value in values_of(cell) if not any(_could_return(end, value, allowance) for end in ends))
    return next(strays, None)
