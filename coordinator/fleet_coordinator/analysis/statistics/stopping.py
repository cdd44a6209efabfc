"""Decides which cells of a plan get another round."""

from fleet_coordinator.analysis.statistics.pairs import judged_pairs
from fleet_coordinator.evidence.plans import PlanEvidence

# A cell that is in no pair gets this many trials, enough for an interval that one outlier does not stretch.
LONE_TRIALS = 16


def unfinished_cells(evidence: PlanEvidence) -> list[str]:
    """Returns the cells that need more rounds. A cell whose pairs are all settled drops out, so its verdicts stand."""
    if evidence.suite:
        return []
    alive = {known.cell.id for known in evidence.alive()}
    settled: set[str] = set()
    wanted: set[str] = set()
    for pair in (pair for pair in judged_pairs(evidence) if pair.record.primary):
        ends = {pair.record.baseline, pair.record.candidate}
        if pair.is_settled:
            settled |= ends
        elif ends <= alive:
            wanted |= ends
    enough = evidence.plan.measure.rounds or LONE_TRIALS
    # A benchmark whose other side has failed is not worth its suite's time.
    lone = set() if evidence.plan.family and evidence.plan.pairs else alive - settled
    wanted |= {cell for cell in lone if len(evidence.cells[cell].trials) < enough}
    return [cell for cell in evidence.cells if cell in wanted]


def lacks_budget(evidence: PlanEvidence) -> bool:
    return evidence.is_budget_spent and bool(unfinished_cells(evidence))


def next_round(evidence: PlanEvidence) -> list[str]:
    return [] if evidence.is_budget_spent else unfinished_cells(evidence)
