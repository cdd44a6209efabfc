"""Scales the kernel traces of a run's cells to one timed call, so that their figures can be set against timings."""

from statistics import fmean, median

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.kernels.gap import KernelGap
from fleet_coordinator.analysis.kernels.timeline import Timeline, summed
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.traces.trace import Trace


def timeline_of(cell: CellEvidence, name: str) -> Timeline | None:
    """Returns the cell's trace, scaled to one call if the number of traced calls is known, and else to one step."""
    trace = cell.gpu_trace
    if not (isinstance(trace, Trace) and cell.kernels):
        return None
    if not cell.kernels.calls or (trace.step_source == "marks" and cell.kind.times_calls):
        return Timeline(name, trace)
    in_step = fmean(median(summed(rank, [work.seconds for work in rank.work])) for rank in trace.ranks)
    return Timeline(name, trace, trace.kernel_seconds / len(trace.ranks) / (in_step or 1) / cell.kernels.calls)


def kernel_gap(fast: Side, slow: Side) -> KernelGap | None:
    before, after = timeline_of(fast.evidence, fast.name), timeline_of(slow.evidence, slow.name)
    if not (before and after and fast.evidence.kernels and slow.evidence.kernels) or slow.is_startup:
        return None
    if not (fast.evidence.kernels.calls and slow.evidence.kernels.calls):
        # The number of steps in a call is unknown. Estimate it from the slow side's times, and use it for both sides.
        steps = slow.seconds / (Timeline("", after.trace).wall.value or slow.seconds)
        before, after = Timeline(fast.name, before.trace, steps), Timeline(slow.name, after.trace, steps)
    return KernelGap(before, after, gap_seconds(fast, slow), (fast.seconds, slow.seconds))
