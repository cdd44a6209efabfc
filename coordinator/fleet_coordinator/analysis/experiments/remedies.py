"""Confirms or refutes a finding from the experiment that tried its remedy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from fleet_coordinator.analysis.diagnosis.findings.finding import FindingStatus
from fleet_coordinator.analysis.experiments.changes import Change, ChangeKind
from fleet_coordinator.analysis.experiments.extents import Extent
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.analysis.experiments.search import Search
from fleet_coordinator.analysis.strengths import FindingKind
from fleet_proto.schema.records_pb2 import Inquiry

# Findings that blame one library, which an experiment on that library can therefore confirm.
_OF_A_LIBRARY: set[FindingKind] = {"blas", "openmp-runtime", "openmp-multiple", "unoptimised", "simd", "allocator"}


@dataclass(frozen=True)
class RemedyVerdict:
    status: FindingStatus = "suspected"
    recovered: float | None = None
    works: bool = False
    # The whole packages or environments that a working remedy replaced. Any other cause in those would be cured too.
    replaced_whole: list[str] = field(default_factory=list)


def recovered_of(inquiry: Inquiry, outcome: Outcome) -> float | None:
    """Return the fraction of the gap that a hybrid recovered. Across hosts, that is the gap between the hosts."""
    return outcome.recovered(inquiry.gap if inquiry.across_hosts else None)


def judge_remedy(
    search: Search, remedy: Inquiry.Remedy, extents: Mapping[str, Extent], narrowed: Collection[str]
) -> RemedyVerdict:
    """Judge a remedy by the share that its finding claims. `narrowed` names the packages with a proven library."""
    outcome = search.outcomes.get(search.step_of_remedy(remedy.changes), Outcome())
    across_hosts = search.inquiry.across_hosts
    recovered = recovered_of(search.inquiry, outcome)
    changes = [extents[key].change for key in sorted(search.closure(remedy.changes))]
    if not all(change.can_be_tried for change in changes):
        return RemedyVerdict()
    if recovered is None or not (outcome.has_gap or (across_hosts and outcome.state == "no gap")):
        return RemedyVerdict()
    helps = outcome.faster_than_slow or outcome.state in ("fast", "between")
    # Recovering half of the claimed share confirms a finding, and less than a quarter refutes it.
    if helps and (recovered >= remedy.share / 2 or (outcome.state == "fast" and not across_hosts)):
        replaced_whole = [change.name for change in changes if _exceeds(change, remedy.finding, narrowed)]
        return RemedyVerdict("suspected" if replaced_whole else "confirmed", recovered, True, replaced_whole)
    return RemedyVerdict("refuted" if recovered < remedy.share / 4 else "suspected", recovered)


def _exceeds(change: Change, finding: str, narrowed: Collection[str]) -> bool:
    """Whether the change replaces more than the finding blames, so that it would cure other mechanisms too."""
    if change.kind is ChangeKind.ENVIRONMENT:
        return True
    if change.kind not in (ChangeKind.PACKAGE, ChangeKind.PYTHON) or finding == "changed-code":
        return False
    if finding == "pure-python" and change.slow is None:
        return False
    return not (finding in _OF_A_LIBRARY and change.name in narrowed)
