"""For one comparison: where the time went, what differs, and the findings that link the two."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fleet_coordinator.analysis.diagnosis import findings
from fleet_coordinator.analysis.diagnosis.differences import Difference, DifferenceKind, find_differences
from fleet_coordinator.analysis.diagnosis.fact_tables import named_components
from fleet_coordinator.analysis.diagnosis.findings import clues
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.diagnosis.gap_sizes import gap_of
from fleet_coordinator.analysis.diagnosis.stuck import Stuck, stuck_of
from fleet_coordinator.analysis.facts.libraries import library_name
from fleet_coordinator.analysis.facts.side import Side, side_of
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import contrasted

# A package, library or cost with this share of the gap marks the differences that concern it.
_HOT_SHARE = 0.1


@dataclass(frozen=True)
class Diagnosis:
    # None if the comparison shows no gap, or a gap of unknown size.
    gap: Gap | None = None
    findings: list[Finding] = field(default_factory=list)
    # The differences that touch a hotspot come first.
    differences: list[Difference] = field(default_factory=list)
    # Where the slow side was, if it timed out.
    stuck: Stuck | None = None
    # The member of a group whose evidence this is, if the others wait for it.
    late_member: str = ""

    @property
    def hotspots(self) -> list[Hotspot]:
        known = self.gap or self.stuck
        return known.hotspots if known else []


def diagnose(evidence: RunEvidence, comparison: Comparison, stand_ins: Mapping[str, Side] | None = None) -> Diagnosis:
    """`stand_ins` replace the evidence of the cells with these ids."""
    if not comparison.is_diagnosed:
        return Diagnosis()
    cells = comparison.baseline, comparison.candidate
    names = contrasted(cell.cell for cell in cells)
    sides = ((stand_ins or {}).get(cell.cell.id) or side_of(evidence, cell) for cell in cells)
    baseline, candidate = (replace(side, name=name) for side, name in zip(sides, names, strict=True))
    differences = list(find_differences(baseline, candidate))
    gap = gap_of(comparison, baseline, candidate)
    if gap is None:
        slow = cells[comparison.judgement.verdict == "slower"]
        return Diagnosis(differences=differences, stuck=stuck_of(slow) if comparison.shows_gap else None)
    found = findings.find(gap) if gap.has_stacks else []
    touched = _touched(gap, found) if gap.has_stacks else set()
    marked = [replace(each, touches_hotspot=_touches(each, touched)) for each in differences]
    return Diagnosis(gap, found, sorted(marked, key=lambda each: not each.touches_hotspot))


def _touched(gap: Gap, found: list[Finding]) -> set[tuple[DifferenceKind, str]]:
    """Returns the kind and name of each possible difference that a hotspot or a finding points to."""
    touched = {suspect for finding in found for suspect in finding.suspects}
    touched |= {("package", name) for name in gap.changed_packages if gap.share_of_package(name) >= _HOT_SHARE}
    for library, share in gap.hot_libraries:
        if share >= _HOT_SHARE:
            names = [library_name(each.path) for each in (library, gap.twin(library)) if each]
            touched |= {("library", name) for name in names} | {("build", name) for name in names}
            touched |= {("library", name) for name in named_components(gap.slow, library)}
            touched |= {("binding", library.identity.role), ("kernel", library.identity.implementation)}
    touched |= {("library", name) for name in clues.changed_components(gap)}
    if max(gap.contention, gap.lost_parallelism) >= _HOT_SHARE:
        touched |= {("threads", name) for name in ("asked", "running", "affinity")}
    for settings in (finding.remedy.settings for finding in found):
        touched |= {("variable", name) for name in (*settings.get("env", ()), *settings.get("unset", ()))}
        touched |= {("setting", key) for key in settings if key != "params"}
    if gap.hotspots:  # The measured code and its inputs affect every hotspot.
        touched |= {("setting", key) for key in ("workload", "model", "params", "script", "command", "args")}
        touched |= {("setting", "server"), ("setting", "load")}
    return touched


def _touches(difference: Difference, touched: set[tuple[DifferenceKind, str]]) -> bool:
    group = {"setting": difference.name.partition(".")[0], "binding": difference.name.partition(" ")[0]}
    return (difference.kind, group.get(difference.kind, difference.name.partition(" #")[0])) in touched
