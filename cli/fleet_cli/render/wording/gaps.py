"""Words a gap and the parts of its diagnosis."""

from fleet_cli.render.wording.verdicts import verdict_notes, verdict_words
from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.differences import Difference
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, totals
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.wording.names import (
    cell_name,
    cell_path,
    contrasted,
    listed,
    matrix_name,
    point_name,
    series_name,
)
from fleet_coordinator.wording.units import counted, seconds, size
from fleet_proto.series import GPU_MEMORY, MAIN_PHASE, MEMORY_GROWTH, PEAK_RSS, SETUP, TIME

_LONGEST_NAME = 76
_NOTABLY_MOVED = 0.25
# The tree of imports is shown if they hold the first share of the gap, and has those that take the second.
_NOTABLE_IMPORTS, _NOTABLE_IMPORT, _MOST_IMPORTS = 0.2, 0.05, 40
_MEMORY_WORDS = {PEAK_RSS: "takes more memory", GPU_MEMORY: "takes more GPU memory", MEMORY_GROWTH: "grows more"}


def gap_title(*comparisons: Comparison) -> str:
    """Names one gap, or several that have the same two sides on other hosts, at other points or in other series."""
    first = comparisons[0]
    fast, slow = contrasted(first.fast_and_slow)
    places = [*dict.fromkeys(map(_place, comparisons))]
    if len(places) > 1 and first.kind == "variant" and not any(point_name(each.baseline.cell) for each in comparisons):
        places = [f" on {_and([*dict.fromkeys(each.baseline.cell.host for each in comparisons)])}"]
    where = places[0] + (f" and {counted(len(places) - 1, 'more place')}" if places[1:] else "")
    times = [each for each in comparisons if not each.series.is_memory]
    memory = _and([*dict.fromkeys(_MEMORY_WORDS[each.series] for each in comparisons if each.series.is_memory)])
    if not times:
        return f"Why {slow} {memory} than {fast}{where}"
    metrics = _and([*dict.fromkeys(each.series.label for each in times if each.series.is_metric)])
    parts = [*dict.fromkeys(_part(each) for each in times if not each.series.is_metric)]
    scope = (
        f", by {metrics}" if metrics else f", in {_and([part or 'its calls' for part in parts])}" if any(parts) else ""
    )
    return f"Why {slow} is slower than {fast}{where}{scope}" + (f", and {memory}" if memory else "")


def _and(items: list[str]) -> str:
    return listed(items, 4) if len(items) > 4 else " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def verdict_sentence(comparison: Comparison) -> str:
    (before, after), judgement, series = comparison.names, comparison.judgement, comparison.series
    part = f", by {series.label}" if series.is_metric else f", in {_part(comparison)}" if _part(comparison) else ""
    scope = _place(comparison) + part
    if comparison.shows_gap:
        words = verdict_words(judgement, comparison.is_of_size)
        return f"{after} is {words} than {before}{scope}{verdict_notes(judgement)}."
    claim = f"{after} is as {'large' if comparison.is_of_size else 'fast'} as {before}{scope}."
    return claim if judgement.verdict == "same" else f"It is not settled whether {claim}"


def _place(comparison: Comparison) -> str:
    """Says what the two cells share, as in " on xeon"."""
    cell = comparison.baseline.cell
    if comparison.kind == "run":
        return f" for {cell_path(cell)}" if cell_path(cell) == cell_path(comparison.candidate.cell) else ""
    if comparison.kind == "host":
        return "" if cell_name(cell) == "default" else f" for {cell_name(cell)}"
    if comparison.kind == "matrix":
        return ("" if cell.variant == "default" else f" for {cell.variant}") + f" on {cell.host}"
    benchmark = f" in {cell.benchmark}" if cell.benchmark else ""
    return f"{benchmark} on {cell.host}" + (f" at {point}" if (point := matrix_name(cell)) else "")


def _part(comparison: Comparison) -> str:
    """Names the series, unless it is the plain time."""
    if comparison.series in (SETUP, MAIN_PHASE) and comparison.baseline.kind.has_startup:
        return "start-up" if comparison.series == SETUP else "its work after start-up"
    if comparison.series != TIME:
        return series_name(comparison.series)
    return "later calls" if comparison.first_call_discrepancy else ""


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def hotspot_note(hotspot: Hotspot) -> str:
    replaces = hotspot.replaces and f"in place of {shortened(hotspot.replaces)}"
    through = hotspot.through and f"mostly in {hotspot.through}"
    return "; ".join(filter(None, [replaces, through, hotspot_origin(hotspot), hotspot.slow.shapes[:60]]))


def hotspot_origin(hotspot: Hotspot) -> str:
    """Says who calls or imports the hotspot, and in which process."""
    caller = hotspot.caller and f"{'by' if hotspot.level == 'import' else 'from'} {shortened(hotspot.caller)}"
    return ", ".join(filter(None, [caller, hotspot.process and f"in {hotspot.process}"]))


def cost_text(cost: Cost) -> str:
    return seconds(cost.seconds) if cost.bytes is None else size(cost.bytes)


def moved_sentence(gap: Gap) -> str:
    """Says how much of the hotspots' time only moved there from elsewhere, if any did."""
    moved = max(totals((found.level, found.moved) for found in gap.hotspots).values(), default=0)
    # Unless some code clearly got faster, a small excess is the profiles' noise.
    if gap.is_of_memory or moved < (_NOTABLY_MOVED if gap.moved_from else 1) * gap.seconds:
        return ""
    source = shortened(gap.moved_from) or "other code"
    return f"a further {seconds(moved)} only moved here from {source}, and is no part of the gap"


def import_rows(gap: Gap) -> list[tuple[int, str, float, str]]:
    """Lists the slow side's notable imports, each under the one that brought it about: depth, module, seconds, note."""
    if sum(hotspot.share for hotspot in gap.at("import")) < _NOTABLE_IMPORTS:
        return []
    known = {node.record.module for node in gap.imports.fast}
    notable = [node for node in gap.imports.slow if node.seconds >= _NOTABLE_IMPORT * gap.seconds]
    roots = (node for node in notable if node.parent is None)
    rows = []
    for node in (node for root in roots for node in root.subtree if node in notable):
        record, is_new = node.record, node.record.module not in known
        notes = ["fails" if record.failed else "new" if is_new else "", f"by {node.site.file}:{record.site.line}"]
        rows.append((len(node.path) - 1, record.module, node.seconds, ", ".join(filter(None, notes))))
    return rows[:_MOST_IMPORTS]


def finding_label(finding: Finding) -> str:
    return f"{finding.kind}, {finding.status}"


def notable_differences(diagnosis: Diagnosis) -> list[Difference]:
    """Leaves out the libraries and builds that touch no hotspot, since any change of a package brings dozens."""
    return [each for each in diagnosis.differences if each.touches_hotspot or each.kind not in ("library", "build")]
