"""A stored run of `fleet explain`, with the answers that its experiments give."""

from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.experiments.answers import Answer, Cause, answer
from fleet_coordinator.analysis.experiments.changes import ChangeKind, changes_of
from fleet_coordinator.analysis.experiments.code.directions import is_on_code, without_edits
from fleet_coordinator.analysis.experiments.descents import Descent
from fleet_coordinator.analysis.experiments.extents import Extent, extents_of
from fleet_coordinator.analysis.experiments.outcomes import Outcome, borrowed_outcome, outcome_of
from fleet_coordinator.analysis.experiments.refutation import status_of
from fleet_coordinator.analysis.experiments.search import Step
from fleet_coordinator.analysis.members.pairings import MemberSearch, searches_of
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import series_of
from fleet_proto.schema.records_pb2 import Inquiry
from fleet_proto.series import SeriesName


def is_wanted(comparison: Comparison, metric: SeriesName | None = None) -> bool:
    """Whether `fleet explain` takes up this comparison, provided that it shows a gap. `metric` is its --metric."""
    if metric:
        return comparison.series == metric and comparison.kind != "interaction"
    return comparison.primary or comparison.is_large or (comparison.kind == "host" and comparison.is_diagnosed)


def wanted_comparisons(result: Result, metric: SeriesName | None = None) -> list[Comparison]:
    """With a metric, the cells must still be ones that `fleet explain` would take up, and not any two of a matrix."""
    pairs = {each.cell_ids for each in result.comparisons if is_wanted(each)}
    wanted = (each for each in result.comparisons if is_wanted(each, metric) and each.cell_ids in pairs)
    return [each for each in wanted if not result.is_repeated(each)]


def is_swept(comparison: Comparison) -> bool:
    """Whether a side is a benchmark that ran only among others, and so has no cell that an experiment could use."""
    return any(side.suite_cell for side in comparison.sides)


def is_explainable(comparison: Comparison, metric: SeriesName | None = None) -> bool:
    has_gap = comparison.shows_gap and bool(comparison.judgement.ratio) and not is_swept(comparison)
    return is_wanted(comparison, metric) and has_gap and (bool(metric) or not comparison.is_contradicted)


@dataclass(frozen=True)
class Explanation:
    evidence: RunEvidence
    # The bisections that --deep has added.
    descents: tuple[Descent, ...] = ()

    def descent_of(self, given: Answer, cause: Cause) -> Descent | None:
        wanted = given.inquiry.fast, given.inquiry.slow, cause.change.name, given.inquiry.series
        for descent in self.descents if cause.change.kind is ChangeKind.PACKAGE else ():
            record = descent.first.record
            if (record.deepens.fast, record.deepens.slow, record.package, record.series) == wanted:
                return descent
        return None

    def descents_of(self, given: Answer) -> list[Descent]:
        return [descent for cause in given.causes if (descent := self.descent_of(given, cause))]

    def plans_of(self, inquiry: int) -> dict[Step, PlanEvidence]:
        own = ((plan.plan.experiment, plan) for plan in self.evidence.plans if plan.plan.experiment.inquiry == inquiry)
        return {Step(*map(frozenset, (e.changes, e.end_changes, e.start_changes))): plan for e, plan in own}

    def _lent_to(self, number: int) -> dict[Step, PlanEvidence]:
        """Returns the experiments of earlier inquiries into the same two cells. A trial measures every series."""
        inquiries = self.evidence.run.inquiries
        own = inquiries[number]
        alike = (n for n in range(number) if (inquiries[n].fast, inquiries[n].slow) == (own.fast, own.slow))
        return {step: plan for n in alike for step, plan in self.plans_of(n).items()} if own.is_secondary else {}

    def opposite_causes(self, number: int) -> set[str]:
        """Returns the keys of what has been proved for the same two cells, where the other one was the worse."""
        own = self.evidence.run.inquiries[number]
        opposite = (each for each in self.answers if (each.inquiry.slow, each.inquiry.fast) == (own.fast, own.slow))
        return {cause.change.key for each in opposite for cause in each.causes}

    def earlier_causes(self, number: int) -> set[str]:
        """Returns the keys of what has been proved for the earlier inquiries."""
        return {cause.change.key for each in self.answers[:number] for cause in each.causes}

    def outcomes_of(self, number: int) -> dict[Step, Outcome]:
        inquiry = self.evidence.run.inquiries[number]
        keys = {change.key for change in inquiry.changes}
        usable = (
            each for each in self._lent_to(number).items() if keys >= without_edits(each[0].changes | each[0].end)
        )
        borrowed = {step: outcome for step, plan in usable if (outcome := borrowed_outcome(plan, inquiry))}
        return borrowed | {step: outcome_of(plan) for step, plan in self.plans_of(number).items()}

    def extents_of(self, number: int) -> dict[str, Extent]:
        plans = [plan for step, plan in (self._lent_to(number) | self.plans_of(number)).items() if not is_on_code(step)]
        return extents_of(changes_of(self.evidence.run.inquiries[number]).values(), plans)

    @cached_property
    def answers(self) -> list[Answer]:
        run = self.evidence.run
        return [answer(each, self.outcomes_of(n), self.extents_of(n), run.code) for n, each in enumerate(run.inquiries)]

    @cached_property
    def member_searches(self) -> list[MemberSearch]:
        return searches_of(self.evidence)

    def answer_to(self, comparison: Comparison) -> Answer | None:
        ends = {comparison.baseline.cell.id, comparison.candidate.cell.id}
        same_series = (each for each in self.answers if series_of(each.inquiry) == comparison.series)
        found = (each for each in same_series if {each.inquiry.fast, each.inquiry.slow} == ends)
        return next(found, None) if is_explainable(comparison, comparison.series) else None

    def leader_of(self, comparison: Comparison) -> Inquiry | None:
        """Returns the inquiry into another benchmark of a suite that stands for this gap."""
        return self._leaders.get((*comparison.cell_ids, comparison.series))

    @cached_property
    def _leaders(self) -> dict[tuple[str, str, SeriesName], Inquiry]:
        inquiries = self.evidence.run.inquiries
        return {(x.baseline, x.candidate, series_of(each)): each for each in inquiries for x in each.group.others}

    @property
    def failed(self) -> bool:
        """Whether a host or an end failed. A hybrid that fails is merely skipped."""
        hosts = self.evidence.hosts.values()
        return (
            any(each.failed for each in self.descents)
            or any(host.problem for host in hosts)
            or any(each.status == "failed" for each in self.answers)
        )


def diagnosed(result: Result, explanation: Explanation | None) -> list[tuple[Comparison, Diagnosis]]:
    """Pairs each comparison with its diagnosis, giving findings their status from the experiments, refuted last."""
    found = []
    for comparison, diagnosis in zip(result.comparisons, result.diagnoses, strict=True):
        given = explanation.answer_to(comparison) if explanation else None
        findings = [replace(each, status=status_of(each, given)) if given else each for each in diagnosis.findings]
        found.append((comparison, replace(diagnosis, findings=sorted(findings, key=lambda f: f.status == "refuted"))))
    return found
