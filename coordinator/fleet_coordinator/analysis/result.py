"""All that is concluded of a run."""

from dataclasses import dataclass
from functools import cached_property

from fleet_coordinator.analysis import pairs
from fleet_coordinator.analysis.comparisons import Comparison, compare
from fleet_coordinator.analysis.diagnosis import Diagnosis, diagnose
from fleet_coordinator.analysis.evidence import CellEvidence, RunEvidence
from fleet_coordinator.analysis.hazards import find_hazards
from fleet_coordinator.analysis.side import side_of
from fleet_coordinator.analysis.warnings import Warning, find_warnings
from fleet_proto.evidence_pb2 import Problem


@dataclass(frozen=True)
class Result:
    evidence: RunEvidence
    cells: list[CellEvidence]
    comparisons: list[Comparison]

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        """One for each comparison."""
        return [diagnose(self.evidence, comparison) for comparison in self.comparisons]

    @cached_property
    def warnings(self) -> list[Warning]:
        sides = [side_of(self.evidence, cell) for cell in self.cells]
        return [*find_warnings(self.evidence, self.comparisons), *find_hazards(sides, self.diagnoses)]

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
    return Result(evidence, cells, comparisons)
