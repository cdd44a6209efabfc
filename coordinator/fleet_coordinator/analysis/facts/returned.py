"""Whether two trials' workloads returned the same value."""

import math
import re
from collections.abc import Sequence

from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.schema.evidence_pb2 import ValueDigest

# Allowed rounding error by a float's width in bits, relative to the largest number. Correct builds round differently.
_TOLERANCES = {8: 0.25, 16: 0.02, 32: 1e-4}
_TOLERANCE_OF_DOUBLES = 1e-5
# Smaller absolute differences are ignored: results that should be zero, such as residuals, can differ by any factor.
_NEGLIGIBLE = 1e-12
# If an experiment's two ends differ by at most this fraction, the difference is taken as the workload's imprecision.
_IMPRECISE = 0.01


def deviation(first: ValueDigest, second: ValueDigest) -> float:
    """Returns the largest relative difference beyond rounding, or infinity if more than finite floats differ."""
    sizes = [[len(group.values) for group in value.floats] for value in (first, second)]
    if first.checksum != second.checksum or sizes[0] != sizes[1]:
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
    """Returns the value that all of a cell's trials returned, or None if they disagree, as random numbers do."""
    values = [trial.value for trial in cell.trials.values()]
    steady = values and values[0].checksum and not any(deviation(values[0], value) for value in values[1:])
    return values[0] if steady else None


def values_of(cell: CellEvidence) -> list[ValueDigest]:
    """Returns the value of each trial. A program has none."""
    return [trial.value for trial in cell.trials.values() if trial.value.checksum]


def is_nothing(value: ValueDigest) -> bool:
    return value.preview == "None"


def is_same_kind(value: ValueDigest, other: ValueDigest) -> bool:
    """Whether two values differ only in their numbers and texts. Zero and an empty text are kinds of their own."""
    pattern = r"'[^']+'|\"[^\"]+\"|(?<![\w.])-?(?!0(\.0)?(?![\d.]))\d[\d.]*(e[+-]\d+)?"
    return len({re.sub(pattern, _kind_of, each.preview) for each in (value, other)}) == 1


def _kind_of(found: re.Match[str]) -> str:
    return "text" if found[0][0] in "'\"" else "number"


def _could_return(cell: CellEvidence, value: ValueDigest, allowance: float) -> bool:
    """Whether the cell might return `value`. If the cell's own trials vary, only what they share is compared."""
    seen = values_of(cell)
    if not seen:
        return True
    if steady := steady_value(cell):
        return deviation(steady, value) <= allowance
    if len({each.checksum for each in seen}) == 1:
        return value.checksum == seen[0].checksum
    return not is_nothing(value) or any(map(is_nothing, seen))


def stray_value(cell: CellEvidence, ends: Sequence[CellEvidence]) -> ValueDigest | None:
    """Returns the first of the cell's values that neither end of the experiment might return."""
    first, second = map(steady_value, ends)
    apart = deviation(first, second) if first and second else 0
    allowance = 2 * apart if apart <= _IMPRECISE else 0
    strays = (value for value in values_of(cell) if not any(_could_return(end, value, allowance) for end in ends))
    return next(strays, None)
