"""Says which series a `--fail-on` gate covers, and when a comparison leaves the gate undecided."""

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.series import FIRST_CALL, GPU_MEMORY, PEAK_RSS, SETUP, SeriesName

_REQUIRED = {"setup": [SETUP], "first_call": [FIRST_CALL], "memory": [PEAK_RSS]}


def covered_series(gate: str, baseline: CellEvidence, candidate: CellEvidence) -> list[SeriesName]:
    """Return the series that a gate adds to the primary comparisons, which `slower` covers.

    A phase or the GPU's memory is covered if at least one side has it.
    """
    seen = dict.fromkeys(baseline.series + candidate.series)
    if gate == "phases":
        return [series for series in seen if series.is_phase]
    if gate == "memory" and GPU_MEMORY in seen:
        return [PEAK_RSS, GPU_MEMORY]
    return _REQUIRED.get(gate, [])


def is_in_doubt(judgement: Judgement, margin: float) -> bool:
    """Whether the judgement is inconclusive, and its ratio is either unknown or slower by more than the margin."""
    return judgement.verdict == "inconclusive" and (judgement.ratio is None or judgement.ratio > 1 + margin)
