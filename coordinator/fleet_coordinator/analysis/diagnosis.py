"""For one comparison: where the time went, what differs, and the findings that link the two."""

from dataclasses import dataclass, field, replace
from statistics import fmean, median

from fleet_coordinator.analysis import findings
from fleet_coordinator.analysis.comparisons import Comparison
from fleet_coordinator.analysis.contrasts import Difference, find_differences
from fleet_coordinator.analysis.evidence import RunEvidence, samples
from fleet_coordinator.analysis.findings.finding import Finding
from fleet_coordinator.analysis.gap import Gap
from fleet_coordinator.analysis.libraries import library_name
from fleet_coordinator.analysis.names import contrasted
from fleet_coordinator.analysis.side import Side, side_of

_TOUCHED = 0.1


@dataclass(frozen=True)
class Diagnosis:
    # None where the comparison shows no gap, or none of a known size.
    gap: Gap | None = None
    findings: list[Finding] = field(default_factory=list)
    # Those that touch a hotspot first.
    differences: list[Difference] = field(default_factory=list)


def diagnose(evidence: RunEvidence, comparison: Comparison) -> Diagnosis:
    if comparison.metric != "time" or comparison.kind == "interaction":
        return Diagnosis()
    cells = comparison.baseline, comparison.candidate
    names = contrasted(cell.cell for cell in cells)
    baseline, candidate = (side_of(evidence, cell, name) for cell, name in zip(cells, names, strict=True))
    differences = list(find_differences(baseline, candidate))
    gap = _gap(comparison, baseline, candidate)
    if gap is None:
        return Diagnosis(differences=differences)
    found = findings.find(gap)
    touched = _touched(gap, found)
    marked = [replace(each, touches_hotspot=_touches(each, touched)) for each in differences]
    return Diagnosis(gap, found, sorted(marked, key=lambda each: not each.touches_hotspot))


def _gap(comparison: Comparison, baseline: Side, candidate: Side) -> Gap | None:
    """Its size is the verdict's own, which the pairing has cleared of drift."""
    judgement = comparison.judgement
    if not comparison.shows_gap or not judgement.ratio:
        return None
    fast, slow = (baseline, candidate) if judgement.verdict == "slower" else (candidate, baseline)
    of_trial = fmean if judgement.statistic == "mean" else median
    slow.seconds = median(of_trial(samples(trial, "time")) for trial in slow.evidence.trials.values())
    fast.seconds = slow.seconds / max(judgement.ratio, 1 / judgement.ratio)
    return Gap(fast, slow)


def _touched(gap: Gap, found: list[Finding]) -> set[tuple[str, str]]:
    touched = {suspect for finding in found for suspect in finding.suspects}
    touched |= {("package", name) for name in gap.changed_packages if gap.share_of_package(name) >= _TOUCHED}
    for library, share in gap.hot_libraries:
        if share >= _TOUCHED:
            names = [library_name(each.path) for each in (library, gap.twin(library)) if each]
            touched |= {(kind, name) for name in names for kind in ("library", "build")}
            touched |= {("binding", library.identity.role), ("kernel", library.identity.implementation)}
    if max(gap.contention, gap.lost_parallelism) >= _TOUCHED:
        touched |= {("threads", name) for name in ("asked", "running", "affinity")}
    for settings in (finding.remedy.settings for finding in found):
        touched |= {("variable", name) for name in (*settings.get("env", ()), *settings.get("unset", ()))}
        touched |= {("setting", key) for key in settings if key != "params"}
    # What the workload is and is given bears on every hotspot.
    return touched | {("setting", key) for key in ("workload", "model", "params") if gap.hotspots}


def _touches(difference: Difference, touched: set[tuple[str, str]]) -> bool:
    group = {"setting": difference.name.partition(".")[0], "binding": difference.name.partition(" ")[0]}
    return (difference.kind, group.get(difference.kind, difference.name.partition(" #")[0])) in touched
