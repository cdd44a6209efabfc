"""Gathers all conclusions about a run: its comparisons, their diagnoses, and its warnings."""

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
        """The diagnosis of each comparison, in the same order."""
        return [diagnose(self.evidence, comparison) for comparison in self.comparisons]

    @cached_property
    def warnings(self) -> list[Warning]:
        sides = [side_of(self.evidence, cell) for cell in self.cells]
        found = [*find_warnings(self.evidence, self.comparisons), *find_hazards(sides, self.diagnoses)]
        return list(dict.fromkeys(found))

    @cached_property
    def variants(self) -> list[str]:
        """The names of the variants, with the baseline first."""
        names = dict.fromkeys(cell.cell.variant for cell in self.cells)
        return sorted(names, key=lambda name: name != self.evidence.run.baseline)

    @property
    def primary(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.primary]

    @cached_property
    def headline(self) -> list[Comparison]:
        """All comparisons, of any series, between cells that also have a primary comparison."""
        ends = {found.cell_ids for found in self.primary}
        return [found for found in self.comparisons if found.cell_ids in ends]

    @property
    def beside_headline(self) -> list[Comparison]:
        ends = {found.cell_ids for found in self.primary}
        return [found for found in self.comparisons if found.cell_ids not in ends]

    def comparison(self, candidate: CellEvidence, series: SeriesName) -> Comparison | None:
        """Returns the headline's comparison of this cell with its baseline."""
        return self._by_candidate.get((candidate.cell.id, series))

    @cached_property
    def _by_candidate(self) -> dict[tuple[str, SeriesName], Comparison]:
        return {(found.candidate.cell.id, found.series): found for found in self.headline}

    def figure(self, cell: CellEvidence | None, series: SeriesName) -> float | None:
        """Returns the figure to show for a cell beside the headline's ratio.

        A candidate's figure is the baseline's times their ratio. On a machine whose speed drifts, the candidate's own
        median could seem to contradict that ratio, which is taken within each round.
        """
        return (self._figures.get((cell.cell.id, series)) or cell.typical(series)) if cell else None

    @cached_property
    def _figures(self) -> dict[tuple[str, SeriesName], float | None]:
        figures: dict[tuple[str, SeriesName], float | None] = {}
        # Comparisons by means come first, so that a baseline shared with one of them shows its mean.
        for found in sorted(self.headline, key=lambda found: found.judgement.statistic != "mean"):
            base = figures.setdefault((found.baseline.cell.id, found.series), found.own_figure(found.baseline))
            ratio = found.as_measured.ratio
            own = base * ratio if base and ratio else found.own_figure(found.candidate)
            figures[found.candidate.cell.id, found.series] = own
        return figures

    @property
    def failed(self) -> bool:
        return any(cell.problem for cell in self.cells) or any(host.problem for host in self.evidence.hosts.values())


def conclude(evidence: RunEvidence) -> Result:
    plans = [_with_host_problem(plan, evidence.hosts[plan.plan.host].problem) for plan in evidence.plans]
    evidence = replace(evidence, plans=plans)
    return Result(evidence, evidence.cells, compare(evidence))


def _with_host_problem(plan: PlanEvidence, problem: Problem | None) -> PlanEvidence:
    """Returns a copy of the plan in which a host's failure fails the cells that still needed a round."""
    failed = {cell: replace(plan.cells[cell], problem=problem) for cell in stopping.next_round(plan)} if problem else {}
    return replace(plan, cells=plan.cells | failed)
