"""Gives a finding its status: by the experiment on its remedy, or else by the causes that were proved."""

from fleet_coordinator.analysis.diagnosis.differences import DifferenceKind
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding, FindingStatus
from fleet_coordinator.analysis.experiments.answers import Answer, RemedyVerdict
from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind
from fleet_coordinator.analysis.experiments.outcomes import LEAST_PART


def status_of(finding: Finding, answer: Answer) -> FindingStatus:
    return "refuted" if is_contradicted(finding, answer) else answer.remedies.get(finding.kind, RemedyVerdict()).status


def is_contradicted(finding: Finding, answer: Answer) -> bool:
    """Whether other causes close the gap, and all changes that the finding blames are ruled out.

    A finding that blames nothing that an experiment can move may describe how the proved cause acts, and stands.
    """
    verdict = answer.remedies.get(finding.kind, RemedyVerdict())
    if verdict.status != "suspected" or verdict.works or (verdict.recovered or 0) >= LEAST_PART:
        return False
    if not (answer.proofs and answer.has_all_causes) or answer.unexplained > 2 * LEAST_PART:
        return False
    remedy = {key for each in answer.search.remedies if each.finding == finding.kind for key in each.changes}
    blamed = [
        change
        for change in answer.search.changes.values()
        if change.can_be_cause and (change.key in remedy or any(_is_named(change, *each) for each in finding.suspects))
    ]
    # A bundled library is ruled out with its package.
    keys = {f"{ChangeKind.PACKAGE} {change.inside}" if change.inside else change.key for change in blamed}
    moved = {each.name for each in answer.moved}
    is_moved = any(name in moved for _, name in finding.suspects)
    return bool(keys) and keys <= {change.key for change in answer.ruled_out} and not is_moved


def _is_named(change: Change, kind: DifferenceKind, name: str) -> bool:
    if kind == "package":
        return change.kind is ChangeKind.PYTHON if name == "python" else name in _packages_of(change)
    if kind == "setting":
        group, _, param = name.partition(".")
        return (
            change.kind is ChangeKind.PARAM and param in ("", change.name) if group == "params" else change.key == name
        )
    if kind == "threads":
        return change.key == {"asked": ChangeKind.THREADS, "affinity": ChangeKind.CPUS}.get(name)
    return (kind, name) == ({ChangeKind.ENV: "variable", ChangeKind.LIBRARY: "library"}.get(change.kind), change.name)


def _packages_of(change: Change) -> tuple[str, ...]:
    return (change.name, *change.members) if change.kind is ChangeKind.PACKAGE else ()
