"""For one comparison: where the time went, what differs, and the findings that link the two."""

from dataclasses import dataclass, field, replace
from statistics import fmean, median

from fleet_coordinator.analysis import findings
from fleet_coordinator.analysis.comparisons import Comparison
from fleet_coordinator.analysis.contrasts import Difference, find_differences
from fleet_coordinator.analysis.evidence import RunEvidence
from fleet_coordinator.analysis.findings.finding import Finding
from fleet_coordinator.analysis.gap import Gap
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.libraries import library_name
from fleet_coordinator.analysis.names import contrasted
from fleet_coordinator.analysis.series import samples
from fleet_coordinator.analysis.side import Side, side_of
from fleet_coordinator.analysis.stuck import Stuck, stuck_of
from fleet_proto.protocol import MAIN_PHASE

_TOUCHED = 0.1
_LONGER = 1.05
_TINY = 1e-9


@dataclass(frozen=True)
class Diagnosis:
    # None where the comparison shows no gap, or none of a known size.
    gap: Gap | None = None
    findings: list[Finding] = field(default_factory=list)
    # Those that touch a hotspot first.
    differences: list[Difference] = field(default_factory=list)
    # Of a slow side that timed out.
    stuck: Stuck | None = None

    @property
    def hotspots(self) -> list[Hotspot]:
        known = self.gap or self.stuck
        return known.hotspots if known else []


def diagnose(evidence: RunEvidence, comparison: Comparison) -> Diagnosis:
    if not comparison.is_diagnosed:
        return Diagnosis()
    cells = comparison.baseline, comparison.candidate
    names = contrasted(cell.cell for cell in cells)
    baseline, candidate = (side_of(evidence, cell, name) for cell, name in zip(cells, names, strict=True))
    differences = list(find_differences(baseline, candidate))
    gap = _gap(comparison, baseline, candidate)
    if gap is None:
        slow = cells[comparison.judgement.verdict == "slower"]
        return Diagnosis(differences=differences, stuck=stuck_of(slow) if comparison.shows_gap else None)
    found = findings.find(gap) if gap.is_of_time else []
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
    ratio = max(judgement.ratio, 1 / judgement.ratio)

    def seconds(side: Side, series: str) -> float:
        found = [of_trial(each) for trial in side.evidence.trials.values() if (each := samples(trial, series))]
        return median(found) if found else 0

    whole, main = ([seconds(side, series) for side in (fast, slow)] for series in ("time", MAIN_PHASE))
    has_startup = all(main) and all(side.evidence.cell.recipe.HasField("program") for side in (fast, slow))
    is_of_time = True
    if comparison.metric.startswith("metric:"):
        # A figure may be of only a part of the program. If the times agree, it runs for a set time and does less in it.
        before, after = main if has_startup else whole
        gap = after - before if after > _LONGER * before else after * (1 - 1 / ratio)
        is_of_time = after > _LONGER * before or slow.evidence.is_speed(comparison.metric)
    else:
        gap = seconds(slow, comparison.metric) * (1 - 1 / ratio)
    slow.seconds, fast.seconds = whole[1], whole[1] - gap
    if has_startup:
        _set_startup_apart(fast, slow, whole[1] - main[1], gap if comparison.metric != "time" else main[1] - main[0])
    return Gap(fast, slow, is_of_time)


def _set_startup_apart(fast: Side, slow: Side, startup: float, main_gap: float) -> None:
    """Leaves each side's `seconds` to be those of the part that holds most of the gap."""
    gap, main = slow.seconds - fast.seconds, slow.seconds - startup
    main_gap = max(min(main_gap, main), gap - startup)
    is_startup = main_gap < gap / 2
    for side, parts in ((slow, (main, startup)), (fast, (main - main_gap, startup - gap + main_gap))):
        side.seconds, side.other_seconds = (max(_TINY, part) for part in (parts[::-1] if is_startup else parts))
        side.is_startup = is_startup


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
    return touched | {
        ("setting", key) for key in ("workload", "model", "params", "script", "command", "args") if gap.hotspots
    }


def _touches(difference: Difference, touched: set[tuple[str, str]]) -> bool:
    group = {"setting": difference.name.partition(".")[0], "binding": difference.name.partition(" ")[0]}
    return (difference.kind, group.get(difference.kind, difference.name.partition(" #")[0])) in touched
