"""Tells which gaps beside a pair's main one are large enough for the headline: memory, set-up and phases."""

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.series import Summary, samples
from fleet_proto.schema.evidence_pb2 import TrialResult
from fleet_proto.series import GPU_MEMORY, MEMORY_GROWTH, PEAK_RSS, SETUP, TIME, SeriesName

# Growth is measured coarsely, so only this ratio counts.
_GROWTH_RATIO = 4
# The least ratio if the time shows no gap, and if it shows one, and the least difference in seconds or bytes.
_LEAST = {
    SETUP: (1.2, 1.5, 0.02),
    PEAK_RSS: (1.15, 1.25, 4e6),
    GPU_MEMORY: (1.15, 1.25, 64e6),
    MEMORY_GROWTH: (_GROWTH_RATIO, _GROWTH_RATIO, 0),
}
_LEAST_OF_PHASE = 1.2, 1.5, 0
# A phase's difference must be this share of the whole call. A smaller one may come from its neighbours' use of caches.
_LEAST_SHARE_OF_PHASE = 0.002


def is_large(sides: tuple[CellEvidence, CellEvidence], series: SeriesName, own: Judgement, time: Judgement) -> bool:
    """Whether the series has a large ratio, settled or not, that is more than a part of the gap in time."""
    if not (own.ratio and (series.is_phase or series in _LEAST)):
        return False
    alone, beside_time, least_difference = _LEAST.get(series, _LEAST_OF_PHASE)
    extra = (sides[0].typical(series) or 0) * (own.ratio - 1)
    if series.is_phase:
        least_difference = _LEAST_SHARE_OF_PHASE * (sides[0].typical(TIME) or 0)
    is_part_of_time = series.is_phase or (series == SETUP and sides[0].kind.has_startup)
    if is_part_of_time and time.shows_gap and time.ratio:
        whole = (sides[0].typical(TIME) or 0) * (time.ratio - 1)
        if extra * whole > whole**2 / 2:
            return False
    return (
        max(own.ratio, 1 / own.ratio) >= (beside_time if time.shows_gap else alone) and abs(extra) >= least_difference
    )


def differ_in_growth(first: CellEvidence, second: CellEvidence) -> bool:
    less, more = sorted(side.typical(MEMORY_GROWTH) or 0 for side in (first, second))
    return 0 < _GROWTH_RATIO * less <= more


def peaks_at_equal_calls(first: TrialResult, second: TrialResult) -> tuple[Summary, Summary]:
    """A quicker side makes more calls, and so gathers more if it grows. That part of a higher peak is taken off."""
    peaks = [samples(trial, PEAK_RSS)[0] for trial in (first, second)]
    fewest = min(first.all_calls, second.all_calls)
    before, after = (
        Summary.of([max(min(peaks), peak - trial.gained_bytes_a_call * (trial.all_calls - fewest))])
        for trial, peak in zip((first, second), peaks, strict=True)
    )
    return before, after
