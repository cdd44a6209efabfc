"""Chooses the cells to profile once timing has ended, and the limits of each profile."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.hotspots import clarity
from fleet_coordinator.analysis.hotspots.wanted_sources import wanted_sources
from fleet_coordinator.analysis.statistics import first_calls, methods, pairs
from fleet_coordinator.analysis.statistics.clearing import FEW_BENCHMARKS
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.schema import evidence_pb2 as pb
from fleet_proto.schema.agent_pb2 import Alternation
from fleet_proto.series import MAIN_PHASE, MEMORY_GROWTH, PEAK_RSS, SETUP, TIME, SeriesName

# Stacks are sampled for at least a second, or two if the cell will be compared across hosts, and at most ten.
_SHORTEST_SECONDS, _UNPAIRED_SECONDS, _LONGEST_SECONDS = 1.0, 2.0, 10.0
# A gap of this share of the slower side's time stands out of fewer samples.
_WIDE_GAP, _WIDE_GAP_SECONDS = 0.5, 0.6
# A suite needs only the one hotspot by which it groups a gap.
_WIDE_GAP_IN_SUITE = 0.15
# Hotspots are clear once the gap is this many times the sampling error of any one function's share. A second, longer
# sampling is taken if that needs this many times the samples of the first.
_ERRORS_IN_GAP, _WORTH_REPEATING = 6, 1.5
# A larger error means that a sampler is failing, which more time would not mend.
_WORST_ERROR = 0.07
# Stacks are sampled in turns of this length where the gap is under this share of the slower side's time.
_TURN_SECONDS, _SMALL_GAP = 0.02, 0.4
# Native call stacks are taken for gaps of at least this ratio.
_JOINED_RATIO = 1.15
# A program's regular expressions are timed if their engine has this share of the native samples.
_PATTERN_SYMBOL, _PATTERN_SHARE = re.compile(r"_?sre_"), 0.15
# A profiled trial gets this much time and memory beyond a timed one, to start its samplers and write its trace.
_SPARE_SECONDS = 60
_SPARE_BYTES = 3 << 30
# Tracing every allocation or every call can make a trial this many times longer.
_TRACED_SLOWDOWN = 10
_OF_SERVERS = pb.PROFILER_STACKS, pb.PROFILER_MEMORY, pb.PROFILER_SOURCES
_BY_TORCH = pb.PROFILER_OPS, pb.PROFILER_KERNELS
# What a profiler is owed may depend on those before it. The first stacks show whether a longer sampling is needed.
ORDER = (
    *(pb.PROFILER_FIRST_CALL, pb.PROFILER_STACKS, pb.PROFILER_OPS, pb.PROFILER_KERNELS, pb.PROFILER_STACKS),
    *(pb.PROFILER_SETUP, pb.PROFILER_PATTERNS, pb.PROFILER_MEMORY, pb.PROFILER_SOURCES),
)


@dataclass(frozen=True)
class Bounds:
    seconds: float
    timeout_seconds: float
    memory_bytes: int


def _phase_gap(pair: pairs.JudgedPair, cell: CellEvidence, series: SeriesName) -> float:
    found, whole = pair.judge(series), cell.typical(TIME) or 1
    part = (cell.typical(series) or whole) / whole if series.is_phase else 1
    shown = found.ratio if found.shows_gap else None
    return part * (1 - min(shown, 1 / shown)) if shown else 0


def _sampled_series(pair: pairs.JudgedPair) -> list[SeriesName]:
    """Returns the pair's own series, and its large gaps that the same samples cover."""
    has_startup = pair.baseline.kind.has_startup
    return [pair.series, *(each for each in pair.large_gaps if each.is_phase or (each == SETUP and has_startup))]


def _gap(pair: pairs.JudgedPair, cell: CellEvidence) -> float:
    """Returns the pair's gap as a share of the slower side's time, or 0 if there is no gap. Of several, the first."""
    return next(filter(None, (_phase_gap(pair, cell, series) for series in _sampled_series(pair))), 0)


def _gaps(evidence: PlanEvidence, cell: str) -> list[float]:
    return [_gap(pair, evidence.cells[cell]) for pair in pairs.pairs_with(evidence, cell)]


def _has_large_gap(evidence: PlanEvidence, cell: CellEvidence, *series: SeriesName) -> bool:
    return any(not set(series).isdisjoint(pair.large_gaps) for pair in pairs.pairs_with(evidence, cell.cell.id))


def needs_setup(evidence: PlanEvidence, cell: CellEvidence) -> bool:
    is_known = pb.Profile.SUBJECT_SETUP in cell.other_profiles
    return cell.kind.times_calls and not is_known and _has_large_gap(evidence, cell, SETUP)


def joins_stacks(evidence: PlanEvidence, cell: CellEvidence) -> bool:
    """Whether native call stacks are worth their pauses, which would blur a small gap and the times of imports."""
    own = pairs.pairs_with(evidence, cell.cell.id)
    judged = (
        pair.judge(MAIN_PHASE if series in (TIME, SETUP) and MAIN_PHASE in cell.phases else series)
        for pair in own
        for series in _sampled_series(pair)
    )
    ratios = [found.ratio for found in judged if found.ratio and found.shows_gap]
    return evidence.plan.among_others or not own or any(max(each, 1 / each) >= _JOINED_RATIO for each in ratios)


def _spends_time_in_patterns(cell: CellEvidence) -> bool:
    native = cell.profile.native if cell.profile else ()
    matching = sum(found.samples for found in native if _PATTERN_SYMBOL.match(found.symbol))
    return matching > _PATTERN_SHARE * sum(found.samples for found in native)


def _needs_first_call(evidence: PlanEvidence, cell: CellEvidence) -> bool:
    """Whether to profile the cell's first call, which tells compilation from real work.

    If a verdict depends on that distinction, the profile is taken even when `measure.profile` is false.
    """
    plan = evidence.plan
    if plan.HasField("experiment") or not cell.kind.has_side_series:
        return False
    own = pairs.pairs_with(evidence, cell.cell.id)
    gaps = [pair for pair in own if pair.first_call_discrepancy not in ("", "cached")]
    if not plan.measure.profile:
        return not all(pair.first_calls_agree for pair in gaps)
    # A cell without a partner on this host may be compared with anything later, so a slow first call is enough.
    return bool(gaps) or ((plan.among_others or not own) and first_calls.has_very_slow_first_call(cell))


def owed(
    evidence: PlanEvidence, profilers: Sequence[pb.Profiler.ValueType] = ORDER
) -> dict[pb.Profiler.ValueType, list[str]]:
    """Returns the cells that each profiler has yet to run on."""

    def is_owed(cell: CellEvidence, profiler: pb.Profiler.ValueType) -> bool:
        if not cell.trials or profiler in cell.profile_failures:
            return False
        if cell.kind.reports_figure and profiler not in (pb.PROFILER_MEMORY, pb.PROFILER_SOURCES):
            return False
        is_traced = cell.kind.has_load and cell.runs_torch and profiler in _BY_TORCH
        if cell.kind.has_server and not (is_traced or profiler in _OF_SERVERS):
            return False
        if profiler == pb.PROFILER_FIRST_CALL:
            return not cell.first_call_profile and _needs_first_call(evidence, cell)
        if not evidence.plan.measure.profile:
            return False
        if profiler == pb.PROFILER_KERNELS:
            return cell.uses_gpu and not cell.kernels
        if profiler == pb.PROFILER_OPS:
            return not cell.trace and cell.runs_torch
        if profiler == pb.PROFILER_SETUP:
            return needs_setup(evidence, cell)
        if profiler == pb.PROFILER_MEMORY:
            is_known = pb.Profile.SUBJECT_PEAK in cell.other_profiles
            return not is_known and _has_large_gap(evidence, cell, PEAK_RSS, MEMORY_GROWTH)
        if profiler == pb.PROFILER_SOURCES:
            return cell.sources is None and bool(wanted_sources(evidence, cell))
        gaps = _gaps(evidence, cell.cell.id)
        if profiler == pb.PROFILER_PATTERNS:
            is_known = cell.kind.times_calls or pb.Profile.SUBJECT_PATTERNS in cell.other_profiles
            return not is_known and any(gaps) and _spends_time_in_patterns(cell)
        # Stacks are of no use if all of the cell's comparisons are known and none shows a gap.
        if cell.profile:
            # A suite may have hundreds of small gaps, so only a few selected benchmarks are sampled again.
            may_repeat = evidence.is_sequential and cell.samplings == 1 and evidence.plan.family <= FEW_BENCHMARKS
            return may_repeat and _seconds_to_clear(evidence, cell) > 0
        return any(gaps) or not gaps or evidence.plan.among_others

    wanted = {
        profiler: [cell.cell.id for cell in evidence.alive() if is_owed(cell, profiler)] for profiler in profilers
    }
    return {profiler: cells for profiler, cells in wanted.items() if cells}


def _first_seconds(evidence: PlanEvidence, cell: CellEvidence) -> float:
    wide = _WIDE_GAP_IN_SUITE if evidence.plan.family > FEW_BENCHMARKS else _WIDE_GAP
    is_wide = min(filter(None, _gaps(evidence, cell.cell.id)), default=0) >= wide
    seconds = [_UNPAIRED_SECONDS if evidence.plan.among_others else _WIDE_GAP_SECONDS if is_wide else _SHORTEST_SECONDS]
    if any(pair.has_stalls for pair in pairs.pairs_with(evidence, cell.cell.id)):
        seconds += [trial.usage.wall_seconds for trial in cell.long_trials.values()]
    return min(max(seconds), _LONGEST_SECONDS)


def _seconds_to_clear(evidence: PlanEvidence, cell: CellEvidence) -> float:
    """Returns for how long to sample a workload again, or 0 if its first profile shows the hotspots of its gaps."""
    first, wanted = _first_seconds(evidence, cell), [0.0]
    for pair in pairs.pairs_with(evidence, cell.cell.id):
        profiles = [side.profile for side in pair.sides if side.profile and side.kind.times_calls]
        if len(profiles) == 2 and (gap := _gap(pair, cell)):
            # A gap of half the size takes four times as many samples to find.
            error = min(clarity.worst_error(profiles), _WORST_ERROR)
            wanted.append(first * (error * _ERRORS_IN_GAP / gap) ** 2)
    seconds = min(max(wanted), _LONGEST_SECONDS)
    return seconds if seconds > _WORTH_REPEATING * first else 0


def alternations(evidence: PlanEvidence, due: Sequence[str]) -> list[Alternation]:
    """Returns the groups of workloads whose stacks are sampled in turns: those with a small gap and short calls."""
    found = []
    for group in methods.alternating(evidence, due):
        has_small_gap = any(0 < gap < _SMALL_GAP for cell in group for gap in _gaps(evidence, cell.cell.id))
        turn = methods.turn_seconds(group, _TURN_SECONDS)
        seconds = max(bounds(evidence, cell, pb.PROFILER_STACKS).seconds for cell in group)
        can = all(
            cell.kind.times_calls and not cell.uses_gpu and (cell.typical(TIME) or 0) < seconds / 5 for cell in group
        )
        if has_small_gap and can:
            cells, cycles = [cell.cell.id for cell in group], round(2 * seconds / turn)
            found.append(Alternation(cells=cells, turn_seconds=turn, fewest_cycles=cycles, most_seconds=seconds))
    return found


def bounds(evidence: PlanEvidence, cell: CellEvidence, profiler: pb.Profiler.ValueType) -> Bounds:
    """Returns how long to profile the cell, and the timeout and memory limit of that trial."""
    measure, call = evidence.plan.measure, cell.typical(TIME) or 0
    if cell.kind.has_load and profiler == pb.PROFILER_STACKS:
        seconds = min(max(_UNPAIRED_SECONDS, cell.cell.recipe.load.seconds, 4 * call), LONGEST_SAMPLING_SECONDS)
    elif not cell.kind.times_calls:
        # A program's stacks are sampled for its whole run or window, so these seconds only set the sampling rate.
        whole = call * (cell.cell.recipe.window.count or 1)
        seconds = 4 * whole + _LONGEST_SECONDS if profiler != pb.PROFILER_STACKS else max(whole, _SHORTEST_SECONDS)
        seconds = min(seconds, LONGEST_SAMPLING_SECONDS)
    elif profiler != pb.PROFILER_STACKS:
        seconds = min(4 * call + _LONGEST_SECONDS, LONGEST_SAMPLING_SECONDS)
    else:
        seconds = (cell.profile and _seconds_to_clear(evidence, cell)) or _first_seconds(evidence, cell)
    longest_trial = max(trial.seconds for trial in cell.trials.values())
    slowdown = _TRACED_SLOWDOWN if profiler in (pb.PROFILER_MEMORY, pb.PROFILER_PATTERNS) else 2
    timeout = min(measure.timeout_seconds, slowdown * longest_trial + _SPARE_SECONDS) + 2 * seconds
    memory = int(1.5 * (cell.typical(PEAK_RSS) or 0)) + _SPARE_BYTES
    return Bounds(seconds, timeout, min(memory, measure.memory_bytes or memory))
