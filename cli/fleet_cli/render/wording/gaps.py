"""Words a gap and the parts of its diagnosis."""

from fleet_cli.render.wording.verdicts import verdict_notes, verdict_words
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.wording.names import cell_name, cell_path, contrasted, point_name, series_name
from fleet_proto.series import FIRST_CALL

_LONGEST_NAME = 76


def gap_title(comparison: Comparison) -> str:
    fast, slow = contrasted(comparison.fast_and_slow)
    return f"Why {slow} is slower than {fast}{_scope(comparison)}"


def verdict_sentence(comparison: Comparison) -> str:
    (before, after), judgement, scope = comparison.names, comparison.judgement, _scope(comparison)
    if comparison.shows_gap:
        return f"{after} is {verdict_words(judgement)} than {before}{scope}{verdict_notes(judgement)}."
    if judgement.verdict == "same":
        return f"{after} is as fast as {before}{scope}."
    return f"It is not settled whether {after} is as fast as {before}{scope}."


def _scope(comparison: Comparison) -> str:
    """Says what the two cells share, and which series is meant, as in " on xeon, in the first call"."""
    cell, series = comparison.baseline.cell, comparison.series
    if comparison.kind == "run":
        shared = f" for {cell_path(cell)}" if cell_path(cell) == cell_path(comparison.candidate.cell) else ""
    elif comparison.kind == "host":
        shared = "" if cell_name(cell) == "default" else f" for {cell_name(cell)}"
    elif comparison.kind == "matrix":
        shared = ("" if cell.variant == "default" else f" for {cell.variant}") + f" on {cell.host}"
    else:
        shared = f" on {cell.host}" + (f" at {point}" if (point := point_name(cell)) else "")
    if series.is_metric:
        return f"{shared}, by {series.label}"
    if series.is_phase or series == FIRST_CALL:
        return f"{shared}, in {series_name(series)}"
    return f"{shared}, in later calls" if comparison.first_call_discrepancy else shared


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def hotspot_note(hotspot: Hotspot) -> str:
    replaces = hotspot.replaces and f"in place of {shortened(hotspot.replaces)}"
    through = hotspot.through and f"mostly in {hotspot.through}"
    return "; ".join(filter(None, [replaces, through, hotspot.slow.shapes[:60]]))


def finding_label(finding: Finding) -> str:
    return f"{finding.kind}, {finding.status}"


def notable_differences(diagnosis: Diagnosis) -> list[Difference]:
    """Leaves out the libraries and builds that touch no hotspot, since any change of a package brings dozens."""
    return [each for each in diagnosis.differences if each.touches_hotspot or each.kind not in ("library", "build")]
