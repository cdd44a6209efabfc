"""All that is concluded of a run."""

from dataclasses import dataclass

from fleet_coordinator.analysis import pairs
from fleet_coordinator.analysis.comparisons import Comparison, compare
from fleet_coordinator.analysis.evidence import CellEvidence, RunEvidence
from fleet_coordinator.analysis.warnings import Warning, find_warnings
from fleet_proto.evidence_pb2 import Problem


@dataclass(frozen=True)
class Result:
    evidence: RunEvidence
    cells: list[CellEvidence]
    comparisons: list[Comparison]
    warnings: list[Warning]

    @property
    def primary(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.primary]

    @property
    def failed(self) -> bool:
        return any(cell.problem for cell in self.cells) or any(host.problem for host in self.evidence.hosts.values())


def cell_status(cell: CellEvidence) -> str:
    return "failed" if cell.problem else "ok" if cell.trials else "pending"


def conclude(evidence: RunEvidence) -> Result:
    for plan in evidence.plans:
        problem: Problem | None = evidence.hosts[plan.plan.host].problem
        # A host that fails takes with it only the cells that still needed it.
        for cell in pairs.next_round(plan) if problem else []:
            plan.cells[cell].problem = problem
    comparisons = compare(evidence)
    cells = [cell for plan in evidence.plans for cell in plan.cells.values()]
    return Result(evidence, cells, comparisons, find_warnings(evidence, comparisons))
