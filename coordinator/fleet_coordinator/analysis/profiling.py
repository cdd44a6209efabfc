"""Which cells are owed a profile once timing has ended, and the bounds of each."""

from dataclasses import dataclass

from fleet_coordinator.analysis.statistics import first_calls, pairs
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.schema.evidence_pb2 import (
    PROFILER_FIRST_CALL,
    PROFILER_KERNELS,
    PROFILER_OPS,
    PROFILER_STACKS,
    Profiler,
)
from fleet_proto.series import PEAK_RSS, TIME

_SHORTEST_SECONDS, _UNPAIRED_SECONDS, _LONGEST_SECONDS = 1.0, 2.0, 10.0
# For starting the samplers, and for ending a trace.
_SPARE_SECONDS = 60
_SPARE_BYTES = 3 << 30


@dataclass(frozen=True)
class Bounds:
    seconds: float
    timeout_seconds: float
    memory_bytes: int


def _gaps(evidence: PlanEvidence, cell: str) -> list[float]:
    """For each of its pairs, the gap's part of the slower side's time; 0 where none was shown."""
    gaps, whole = [], evidence.cells[cell].typical(TIME) or 1
    for pair in pairs.pairs_with(evidence, cell):
        phase = pair.hidden_phase
        found = pair.judge(phase or pair.series)
        part = (evidence.cells[cell].typical(phase or TIME) or whole) / whole
        shown = found.ratio if found.shows_gap else None
        gaps.append(part * (1 - min(shown, 1 / shown)) if shown else 0)
    return gaps


def _needs_first_call(evidence: PlanEvidence, cell: CellEvidence) -> bool:
    """That profile tells compilation from work. Where a verdict hangs on that, it is taken even without `profile`."""
    plan = evidence.plan
    if plan.HasField("experiment"):
        return False
    own = pairs.pairs_with(evidence, cell.cell.id)
    gaps = [pair for pair in own if pair.first_call_discrepancy not in ("", "cached")]
    if not plan.measure.profile:
        return not all(pair.first_calls_agree for pair in gaps)
    # It is not yet known what such a cell will be compared with.
    return bool(gaps) or ((plan.among_others or not own) and first_calls.has_very_slow_first_call(cell))


def owed(evidence: PlanEvidence) -> dict[Profiler.ValueType, list[str]]:
    """Stacks are of no use where all of a cell's comparisons are known, and none shows a gap."""

    def is_owed(cell: CellEvidence, profiler: Profiler.ValueType) -> bool:
        if not cell.trials or profiler in cell.profile_failures:
            return False
        if profiler == PROFILER_FIRST_CALL:
            return not cell.first_call_profile and _needs_first_call(evidence, cell)
        if not evidence.plan.measure.profile:
            return False
        if profiler == PROFILER_KERNELS:
            return cell.uses_gpu and not cell.kernels
        if profiler == PROFILER_OPS:
            return not cell.trace and cell.runs_torch
        gaps = _gaps(evidence, cell.cell.id)
        return not cell.profile and (any(gaps) or not gaps or evidence.plan.among_others)

    wanted = {
        profiler: [cell.cell.id for cell in evidence.alive() if is_owed(cell, profiler)]
        for profiler in (PROFILER_FIRST_CALL, PROFILER_STACKS, PROFILER_OPS, PROFILER_KERNELS)
    }
    return {profiler: cells for profiler, cells in wanted.items() if cells}


def bounds(evidence: PlanEvidence, cell: CellEvidence, profiler: Profiler.ValueType) -> Bounds:
    """Halving a gap takes four times the samples to find it."""
    measure, call = evidence.plan.measure, cell.typical(TIME) or 0
    if not cell.kind.times_calls:
        # For sampling, it only sets the rate: all of the program or its window is taken.
        whole = call * (cell.cell.recipe.window.count or 1)
        seconds = 4 * whole + _LONGEST_SECONDS if profiler != PROFILER_STACKS else max(whole, _SHORTEST_SECONDS)
        seconds = min(seconds, LONGEST_SAMPLING_SECONDS)
    elif profiler != PROFILER_STACKS:
        seconds = min(4 * call + _LONGEST_SECONDS, LONGEST_SAMPLING_SECONDS)
    else:
        wanted = [0.15 / gap**2 for gap in _gaps(evidence, cell.cell.id) if gap]
        least = _UNPAIRED_SECONDS if evidence.plan.among_others else _SHORTEST_SECONDS
        if any(pair.has_stalls for pair in pairs.pairs_with(evidence, cell.cell.id)):
            wanted += [trial.usage.wall_seconds for trial in cell.long_trials.values()]
        seconds = min(max([least, *wanted]), _LONGEST_SECONDS)
    longest_trial = max(trial.seconds for trial in cell.trials.values())
    timeout = min(measure.timeout_seconds, 2 * longest_trial + _SPARE_SECONDS) + 2 * seconds
    memory = int(1.5 * (cell.typical(PEAK_RSS) or 0)) + _SPARE_BYTES
    return Bounds(seconds, timeout, min(memory, measure.memory_bytes or memory))
