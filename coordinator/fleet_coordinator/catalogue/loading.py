"""Reads a stored run of any kind, together with the run that explains it or that it explains."""

from dataclasses import dataclass

from fleet_coordinator.analysis.experiments.bisection import Bisection
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.result import Result, conclude
from fleet_coordinator.catalogue.masking import Masker, masked_evidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.store.store import LogEntry, Store


@dataclass(frozen=True)
class AnalysedRun:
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


def load_masked(store: Store, run: str) -> RunEvidence:
    """For all that is shown. `Store.load` gives a run as it was stored, perhaps with secrets in clear."""
    return masked_evidence(store.load(run), store.home.files)


def load_logs(store: Store, run: str) -> tuple[RunEvidence, list[LogEntry]]:
    evidence, entries = store.load(run), store.logs(run)
    masker = Masker.of_evidence(evidence, store.home.files)
    for entry in entries:
        masker.event(entry.event)
    return masked_evidence(evidence, store.home.files), entries


def load_analysed(store: Store, run: str, with_explanation: bool = True) -> AnalysedRun:
    evidence = load_masked(store, run)
    if evidence.run.explains:
        return AnalysedRun(evidence, load_analysed(store, evidence.run.explains, False).result, Explanation(evidence))
    if evidence.run.HasField("bisection"):
        bisection = Bisection(evidence)
        return AnalysedRun(evidence, bisection.result, bisection=bisection)
    latest = store.latest_explanation(run) if with_explanation else None
    return AnalysedRun(evidence, conclude(evidence), Explanation(load_masked(store, latest)) if latest else None)
