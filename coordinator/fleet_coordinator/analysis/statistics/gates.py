"""What --fail-on covers, and when a comparison leaves it in doubt."""

from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_proto.protocol import GPU_MEMORY


def covered_series(gate: str, baseline: CellEvidence, candidate: CellEvidence) -> list[str]:
    """For a gate other than `slower`, which covers the primary comparisons. It is enough that one side has a series."""
    if gate == "slower":
        return []
    prefix = {"phases": "phase:", "memory": GPU_MEMORY}.get(gate)
    optional = [name for cell in (baseline, candidate) for name in cell.series(prefix)] if prefix else []
    return list(dict.fromkeys({"phases": [], "memory": ["peak_rss"]}.get(gate, [gate]) + optional))


def is_in_doubt(judgement: Judgement, margin: float) -> bool:
    """Inconclusive, with no estimate or with one beyond the margin on the bad side."""
    return judgement.verdict == "inconclusive" and (judgement.ratio is None or judgement.ratio > 1 + margin)
