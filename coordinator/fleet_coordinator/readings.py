"""Reads a stored run of any kind, together with the run that explains it or that it explains."""

from dataclasses import dataclass

from fleet_coordinator.analysis.evidence import RunEvidence
from fleet_coordinator.analysis.experiments.bisection import Bisection
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.result import Result, conclude
from fleet_coordinator.store.store import Store


@dataclass(frozen=True)
class Reading:
    # Of the run that was asked for.
    evidence: RunEvidence
    # For an explanation, that of the explained run; for a bisection, that of its two neighbours.
    result: Result
    explanation: Explanation | None = None
    bisection: Bisection | None = None

    @property
    def failed(self) -> bool:
        if self.evidence.run.explains:
            return bool(self.explanation and self.explanation.failed)
        return self.result.failed or bool(self.bisection and self.bisection.status == "failed")


def read(store: Store, run: str, with_explanation: bool = True) -> Reading:
    evidence = store.load(run)
    if evidence.run.explains:
        return Reading(evidence, read(store, evidence.run.explains, False).result, Explanation(evidence))
    if evidence.run.HasField("bisection"):
        bisection = Bisection(evidence)
        return Reading(evidence, bisection.result, bisection=bisection)
    latest = store.latest_explanation(run) if with_explanation else None
    return Reading(evidence, conclude(evidence), Explanation(store.load(latest)) if latest else None)
