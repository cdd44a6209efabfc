"""All that is concluded of a run."""

from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis, diagnose
from fleet_coordinator.analysis.facts.side import side_of
from fleet_coordinator.analysis.hazards import find_hazards
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.statistics.comparisons import Comparison, compare
from fleet_coordinator.analysis.warnings import Warning, find_warnings
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.series import SeriesName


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

    @cached_property
    def headline(self) -> list[Comparison]:
        """All comparisons, of any series, between the cells that have a primary one."""
        ends = {found.cell_ids for found in self.primary}
        return [found for found in self.comparisons if found.cell_ids in ends]

    @cached_property
    def figures(self) -> dict[tuple[str, SeriesName], float | None]:
        """By cell and series: the figures to show beside the headline's ratios.

        A candidate's is the baseline's times their ratio. Its own median may be of other moments of a drifting machine,
        and would then seem to contradict the ratio, which compares within each round.
        """
        figures: dict[tuple[str, SeriesName], float | None] = {}
        for found in sorted(self.headline, key=lambda found: found.judgement.statistic != "mean"):
            base = figures.setdefault((found.baseline.cell.id, found.series), found.own_figure(found.baseline))
            ratio = found.as_measured.ratio
            own = base * ratio if base and ratio else found.own_figure(found.candidate)
            figures[found.candidate.cell.id, found.series] = own
        return figures

    def figure(self, cell: CellEvidence, series: SeriesName) -> float | None:
        key = cell.cell.id, series
        return self.figures[key] if key in self.figures else cell.typical(series)

    @property
    def primary(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.primary]

    @property
    def failed(self) -> bool:
        return any(cell.problem for cell in self.cells) or any(host.problem for host in self.evidence.hosts.values())


def cell_status(cell: CellEvidence) -> str:
    return "failed" if cell.problem else "ok" if cell.trials else "pending"


def conclude(evidence: RunEvidence) -> Result:
    plans = [_with_host_problem(plan, evidence.hosts[plan.plan.host].problem) for plan in evidence.plans]
    evidence = replace(evidence, plans=plans)
    return Result(evidence, evidence.cells, compare(evidence))


def _with_host_problem(plan: PlanEvidence, problem: Problem | None) -> PlanEvidence:
    """Return a copy of the plan in which a host's failure fails the cells that still needed a round."""
    failed = {cell: replace(plan.cells[cell], problem=problem) for cell in stopping.next_round(plan)} if problem else {}
    return replace(plan, cells=plan.cells | failed)
