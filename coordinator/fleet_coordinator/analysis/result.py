"""Gathers all conclusions about a run: its comparisons, their diagnoses, and its warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.facts.side import side_of
from fleet_coordinator.analysis.hazards import find_hazards
from fleet_coordinator.analysis.members.diagnoses import diagnose_on_late_member
from fleet_coordinator.analysis.members.warnings import member_warnings
from fleet_coordinator.analysis.outliers import survey
from fleet_coordinator.analysis.outliers.kinds import HostKind, kinds_of
from fleet_coordinator.analysis.outliers.repeats import repeated_gaps
from fleet_coordinator.analysis.outliers.standings import compare_hosts, explained_earlier
from fleet_coordinator.analysis.statistics import stopping
from fleet_coordinator.analysis.statistics.comparisons import Comparison, compare, twin_key
from fleet_coordinator.analysis.suites.groups import Group, groups_of
from fleet_coordinator.analysis.suites.results import SuiteResult, conclude_suite, is_suite_run
from fleet_coordinator.analysis.suites.selection import matches, none_selected
from fleet_coordinator.analysis.suites.warnings import suite_warnings
from fleet_coordinator.analysis.warnings import Warning, find_warnings
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_proto.schema.evidence_pb2 import Problem
from fleet_proto.schema.records_pb2 import Inquiry
from fleet_proto.series import SeriesName


@dataclass(frozen=True)
class Result:
    evidence: RunEvidence
    cells: list[CellEvidence]
    comparisons: list[Comparison]
    # For the run of a suite. `cells` and `comparisons` are then those of its benchmarks.
    suite: SuiteResult | None = None
    # The kinds with so many hosts that each is compared with the median host.
    host_kinds: list[HostKind] = field(default_factory=list)

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        """The diagnosis of each comparison, in the same order."""
        return [diagnose_on_late_member(self.evidence, comparison) for comparison in self.comparisons]

    @cached_property
    def warnings(self) -> list[Warning]:
        sides = [side_of(self.evidence, cell) for cell in self.cells if not cell.suite_cell]
        in_full = [found for found in self.comparisons if not (found.paired and found.candidate.suite_cell)]
        found = [*find_warnings(self.evidence, in_full), *find_hazards(sides, self.diagnoses)]
        found += survey.doubts(self.rankings)
        found += member_warnings(self.evidence)
        return list(dict.fromkeys([*(suite_warnings(self.evidence, self.suite) if self.suite else ()), *found]))

    @cached_property
    def rankings(self) -> list[survey.Ranking]:
        diagnosed = zip(self.comparisons, self.diagnoses, strict=True) if self.host_kinds else ()
        return survey.rankings_of(self.evidence, diagnosed)

    @cached_property
    def outliers(self) -> list[survey.Outlier]:
        return survey.outliers_of(self.rankings)

    @property
    def unranked_hosts(self) -> list[str]:
        """The hosts that failed where the others have a median. One that timed out may be the slowest of all."""
        ranked = {twin_key(each.median.cell) for each in self.rankings}
        failed = (known.cell for known in self.cells if known.problem and not known.trials)
        return [*dict.fromkeys(cell.host for cell in failed if twin_key(cell) in ranked)]

    def is_repeated(self, gap: Comparison) -> bool:
        """Whether a more usual host of the same kind shows this gap too."""
        return id(gap) in self._repeated

    @cached_property
    def _repeated(self) -> set[int]:
        return {*map(id, repeated_gaps(self.comparisons, self.host_kinds))}

    def with_explained(self, inquiries: Sequence[Inquiry]) -> "Result":
        """Adds the comparisons of any two hosts that an explanation took up, and that this result does not compare."""
        ends = [{each.fast, each.slow} for each in inquiries if each.across_hosts and self.host_kinds]
        added = explained_earlier(self.evidence, self.comparisons, ends) if ends else []
        return replace(self, comparisons=[*self.comparisons, *added]) if added else self

    @cached_property
    def groups(self) -> list[Group]:
        """The gaps of a suite's benchmarks."""
        judged = zip(self.comparisons, self.diagnoses, strict=True)
        gaps = (each for each in judged if each[0].benchmark and each[0].shows_gap and self.is_main(each[0]))
        return groups_of(gaps, self.evidence.run.is_pool)

    def is_main(self, comparison: Comparison) -> bool:
        """Whether a comparison is primary, or else is across hosts or runs where there is no primary one."""
        return comparison.primary or not (comparison.paired or self._has_primary)

    @cached_property
    def _has_primary(self) -> bool:
        return bool(self.primary)

    @property
    def is_of_suite(self) -> bool:
        """Also holds for a comparison of several benchmarks across two runs."""
        return self.suite is not None or len({cell.cell.benchmark for cell in self.cells}) > 1

    def selected(self, patterns: Sequence[str]) -> "Result":
        """Returns the result of only the benchmarks that match. Raises InputError if there is none."""
        run = f"run {self.evidence.run.id}"
        if not patterns:
            return self
        if not self.suite:
            raise InputError(f"--select is for a suite, and {run} has none", "leave it out")
        if not (names := {name: None for name in self.suite.names if matches(name, patterns)}):
            raise none_selected(patterns, self.suite.names, run)
        suite = replace(
            self.suite,
            names=list(names),
            cells=[cell for cell in self.cells if cell.cell.benchmark in names],
            comparisons=[found for found in self.comparisons if found.benchmark in names],
            one_sided=[each for each in self.suite.one_sided if each.benchmark in names],
            unfinished=[name for name in self.suite.unfinished if name in names],
        )
        return Result(self.evidence, suite.cells, suite.comparisons, suite, self.host_kinds)

    @property
    def as_whole(self) -> "Result":
        """For a suite, a result with only the whole suite's cells, which have the packages and libraries."""
        hosts = self.suite.hosts if self.suite else []
        cells = {cell.cell.id: cell for host in hosts for cell in host.plan.cells.values()}
        sides = [pair for host in hosts for pair in host.whole_pairs()]
        return Result(self.evidence, list(cells.values()), sides) if hosts else self

    @property
    def lacks_budget(self) -> bool:
        if self.suite:
            return bool(self.suite.unfinished) and self.evidence.status != "interrupted"
        return any(map(stopping.lacks_budget, self.evidence.plans))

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
        is_covered = self.evidence.run.is_pool and self.suite and self.suite.names and not self.suite.unfinished
        has_lost_host = not is_covered and any(host.problem for host in self.evidence.hosts.values())
        return has_lost_host or any(cell.problem for cell in self.cells)


def conclude(evidence: RunEvidence) -> Result:
    if is_suite_run(evidence):
        suite = conclude_suite(evidence)
        evidence = replace(evidence, plans=[*(host.plan for host in suite.hosts), *suite.plans])
        return Result(evidence, suite.cells, suite.comparisons, suite, suite.host_kinds)
    plans = [_with_host_problem(plan, evidence.hosts[plan.plan.host].problem) for plan in evidence.plans]
    evidence = replace(evidence, plans=plans)
    kinds = kinds_of(evidence, evidence.cells)
    across_hosts = compare_hosts(evidence, kinds) if kinds else None
    # A kind has no median if too few of its hosts share a figure, as when `only` splits them.
    if not any(each.standing for each in across_hosts or ()):
        kinds, across_hosts = [], None
    return Result(evidence, evidence.cells, compare(evidence, across_hosts), host_kinds=kinds)


def _with_host_problem(plan: PlanEvidence, problem: Problem | None) -> PlanEvidence:
    """Returns a copy of the plan in which a host's failure fails the cells that still needed a round."""
    failed = {cell: replace(plan.cells[cell], problem=problem) for cell in stopping.next_round(plan)} if problem else {}
    return replace(plan, cells=plan.cells | failed)
