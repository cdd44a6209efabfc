"""A stored run of `fleet explain`, with the answers that its experiments give."""

from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.experiments.answers import Answer, answer
from fleet_coordinator.analysis.experiments.changes import changes_of
from fleet_coordinator.analysis.experiments.extents import extents_of
from fleet_coordinator.analysis.experiments.outcomes import outcome_of
from fleet_coordinator.analysis.experiments.search import Step
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.series import series_of


def is_wanted(comparison: Comparison) -> bool:
    """Whether `fleet explain` takes up this comparison, provided that it shows a gap."""
    return comparison.primary or (comparison.kind == "host" and comparison.is_diagnosed)


def is_explainable(comparison: Comparison) -> bool:
    has_gap = comparison.shows_gap and bool(comparison.judgement.ratio) and not comparison.is_contradicted
    return is_wanted(comparison) and has_gap


@dataclass(frozen=True)
class Explanation:
    evidence: RunEvidence

    def plans_of(self, inquiry: int) -> dict[Step, PlanEvidence]:
        own = ((plan.plan.experiment, plan) for plan in self.evidence.plans if plan.plan.experiment.inquiry == inquiry)
        return {Step(frozenset(tried.changes), frozenset(tried.end_changes)): plan for tried, plan in own}

    @cached_property
    def answers(self) -> list[Answer]:
        answers = []
        for number, inquiry in enumerate(self.evidence.run.inquiries):
            plans = self.plans_of(number)
            outcomes = {step: outcome_of(plan) for step, plan in plans.items()}
            answers.append(answer(inquiry, outcomes, extents_of(changes_of(inquiry).values(), list(plans.values()))))
        return answers

    def answer_to(self, comparison: Comparison) -> Answer | None:
        ends = {comparison.baseline.cell.id, comparison.candidate.cell.id}
        same_series = (each for each in self.answers if series_of(each.inquiry) == comparison.series)
        found = (each for each in same_series if {each.inquiry.fast, each.inquiry.slow} == ends)
        return next(found, None) if is_explainable(comparison) else None

    @property
    def failed(self) -> bool:
        """Whether a host or an end failed. A hybrid that fails is merely skipped."""
        hosts = self.evidence.hosts.values()
        return any(host.problem for host in hosts) or any(each.status == "failed" for each in self.answers)


def diagnosed(result: Result, explanation: Explanation | None) -> list[tuple[Comparison, Diagnosis]]:
    """Pairs each comparison with its diagnosis, giving findings their status from the experiments, refuted last."""
    found = []
    for comparison, diagnosis in zip(result.comparisons, result.diagnoses, strict=True):
        given = explanation.answer_to(comparison) if explanation else None
        statuses = {kind: verdict.status for kind, verdict in given.remedies.items()} if given else {}
        findings = [replace(each, status=statuses.get(each.kind, each.status)) for each in diagnosis.findings]
        found.append((comparison, replace(diagnosis, findings=sorted(findings, key=lambda f: f.status == "refuted"))))
    return found
