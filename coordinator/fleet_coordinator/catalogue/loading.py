"""Loads a stored run with its secrets masked, and analyses it together with any explanation of it."""

from dataclasses import dataclass
from pathlib import Path

from fleet_coordinator.analysis.experiments.descents import Descent
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.result import Result, conclude
from fleet_coordinator.catalogue.masking import Masker
from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.store.store import LogEntry, Store
from fleet_coordinator.traces.files import read_files


@dataclass(frozen=True)
class AnalysedRun:
    evidence: RunEvidence
    # For an explanation, the result of the run that it explains. For a bisection, the comparison of the last good
    # version with the first bad one.
    result: Result
    explanation: Explanation | None = None
    bisection: Descent | None = None
    # For the survey that `fleet bisect` makes of a suite: the bisections of its groups' leaders.
    leaders: tuple[Descent, ...] = ()

    @property
    def leaders_of_result(self) -> list[Descent]:
        """Those `leaders` whose group has a benchmark in the result, which --select may have narrowed."""
        names = set(self.result.suite.names if self.result.suite else ())
        return [each for each in self.leaders if not names.isdisjoint(each.benchmarks)]

    @property
    def failed(self) -> bool:
        if self.evidence.run.explains:
            return bool(self.explanation and self.explanation.failed)
        return self.result.failed or any(each and each.failed for each in (self.bisection, *self.leaders))


def load_masked(store: Store, run: str) -> RunEvidence:
    return _masked(store, store.load(run))


def _masked(store: Store, evidence: RunEvidence) -> RunEvidence:
    return Masker.of_evidence(evidence, store.home.files).evidence(evidence)


def load_logs(store: Store, run: str) -> tuple[RunEvidence, list[LogEntry]]:
    evidence, entries = store.load(run), store.logs(run)
    masker = Masker.of_evidence(evidence, store.home.files)
    for entry in entries:
        masker.event(entry.event)
    return masker.evidence(evidence), entries


def load_for_reader(store: Store, run: str) -> AnalysedRun:
    """Like `load_analysed`, but an imported run's `local` host has its machine's name. Nothing can be run from it."""
    evidence = store.load(run)
    if (name := evidence.shown_name("local")) != "local" and not _is_search(evidence):
        evidence.hosts = evidence.with_shown_names()
        evidence.run.hosts[:] = [name if host == "local" else host for host in evidence.run.hosts]
        for plan in (plan for plan in evidence.plans if plan.plan.host == "local"):
            plan.plan.host = name
            for known in (*plan.cells.values(), *(plan.suite.swept.values() if plan.suite else ())):
                known.cell.host = name
    return analyse(store, evidence)


def _is_search(evidence: RunEvidence) -> bool:
    return bool(evidence.run.explains) or evidence.run.HasField("bisection")


def load_analysed(store: Store, run: str, with_explanation: bool = True, with_traces: bool = True) -> AnalysedRun:
    return analyse(store, store.load(run), with_explanation, with_traces)


def analyse(store: Store, stored: RunEvidence, with_explanation: bool = True, with_traces: bool = True) -> AnalysedRun:
    """Masks evidence from `Store.load` in place, and analyses it.

    Kernel traces are slow to read, and only diagnoses and warnings need them. Verdicts are the same without them.
    """
    evidence = _masked(store, stored)
    if evidence.run.explains:
        explained = load_analysed(store, evidence.run.explains, with_explanation=False, with_traces=with_traces)
        result = explained.result.with_explained(evidence.run.inquiries)
        return AnalysedRun(evidence, result, _explanation(store, evidence))
    if with_traces:
        read_gpu_traces(evidence, store.home.files)
    if evidence.run.HasField("bisection"):
        bisection = Descent(evidence)
        return AnalysedRun(evidence, bisection.result, bisection=bisection)
    latest = store.latest_explanation(evidence.run.id) if with_explanation else None
    explanation = _explanation(store, load_masked(store, latest)) if latest else None
    leaders = _bisections_for(store, evidence) if evidence.run.HasField("survey") else ()
    result = conclude(evidence).with_explained(explanation.evidence.run.inquiries if explanation else ())
    return AnalysedRun(evidence, result, explanation, leaders=leaders)


def _explanation(store: Store, evidence: RunEvidence) -> Explanation:
    return Explanation(evidence, _bisections_for(store, evidence) if evidence.run.is_deep else ())


def _bisections_for(store: Store, evidence: RunEvidence) -> tuple[Descent, ...]:
    return tuple(Descent(load_masked(store, run)) for run in store.bisections_for(evidence.run.id))


def read_gpu_traces(evidence: RunEvidence, files: Path) -> None:
    """Reads each cell's kernel trace from `files` into the evidence, so that the analysis need not open any file."""
    for cell in evidence.cells:
        if cell.kernels and cell.kernels.files:
            try:
                cell.gpu_trace = read_files([(files / file.sha256, file.path) for file in cell.kernels.files])
            except InputError as error:
                cell.gpu_trace_problem = error.message
            except OSError:
                cell.gpu_trace_problem = "its file is not in the store"
