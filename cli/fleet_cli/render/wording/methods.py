"""Says by which method cells were measured, and why if that is not the usual one."""

from collections.abc import Iterable

from fleet_coordinator.analysis.statistics import methods
from fleet_coordinator.analysis.statistics.comparisons import Comparison
from fleet_coordinator.analysis.statistics.turns import method_of
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.wording.names import cell_name, full_name, listed
from fleet_coordinator.wording.units import factor, seconds
from fleet_proto.schema.agent_pb2 import Fallback

_BARS: dict[methods.Bar, str] = {
    "setting": "`measure.alternate` is false",
    "own clock": "`metrics` come from the code's own clock",
    "fixed rate": "at a fixed `rate`, a queue must be free to build up",
    "own client": "a script or command, as a client, runs from its start to its end",
    "group": "the members of a group cannot be stopped at one instant",
    "no time": "the figure is not a time",
    "stalls": "some calls stall, and turns would multiply stalls that come by the clock",
    "unlike kinds": "a workload cannot take turns with a program",
}
_CAUSES = {
    Fallback.CAUSE_MEMORY: "{cell} needs more than its share of the memory",
    Fallback.CAUSE_GPU_MEMORY: "the sides do not fit on the GPU together",
    Fallback.CAUSE_SHARED: "the sides both use {detail}",
    Fallback.CAUSE_FAILED: "{cell} failed in turns, and not alone ({detail})",
    Fallback.CAUSE_BLOCKED: "{cell} waited for long while the other sides were stopped",
    Fallback.CAUSE_UNSTOPPABLE: "fleet cannot stop the processes of {cell}",
    Fallback.CAUSE_SLEEPS: "{cell} sleeps or waits, which would go on while it is stopped",
    Fallback.CAUSE_USES_GPU: "the GPU of {cell} would go on while the program is stopped",
    Fallback.CAUSE_LONG_REHEARSAL: "{cell} runs for over a minute",
    Fallback.CAUSE_DISTORTED: "{turns} made {cell} {change}",
    Fallback.CAUSE_STALLS: _BARS["stalls"],
    Fallback.CAUSE_TIMERS: "{cell} also works without a request, as on a timer, which turns would miscount",
    Fallback.CAUSE_THROTTLED: "the sides would share a limit on {detail}",
}


def _reason(plan: PlanEvidence, first: CellEvidence, second: CellEvidence) -> str:
    if bar := methods.bar(plan, [first, second]):
        return _BARS[bar]
    fallback = second.fallback or first.fallback
    if fallback is None:
        return ""
    ratio = fallback.ratio or 1
    return _CAUSES.get(fallback.cause, "").format(
        cell=cell_name(plan.cells[fallback.cell].cell),
        detail=fallback.detail,
        turns="shorter turns" if fallback.turn_seconds else "turns",
        change=f"{factor(max(ratio, 1 / ratio))}× {'slower' if ratio > 1 else 'faster'}",
    )


def method_reason(evidence: RunEvidence, comparison: Comparison) -> str | None:
    """Returns why a paired comparison did not take the usual turns, if it did not and the reason is known."""
    plan = next((plan for plan in evidence.plans if comparison.candidate.cell.id in plan.cells), None)
    return (_reason(plan, *comparison.sides) or None) if plan and comparison.paired else None


def _method_text(plan: PlanEvidence, first: CellEvidence, second: CellEvidence) -> str:
    text = "alternating turns" if method_of(first, second) == "alternating" else "whole trials"
    if text != "whole trials" and second.fallback:
        longer = second.fallback.turn_seconds
        text += f" of {seconds(longer)}" if longer else " and then whole trials"
    reason = _reason(plan, first, second)
    return f"{text}, because {reason}" if reason else text


def method_sentences(plans: Iterable[PlanEvidence]) -> list[str]:
    """Returns one sentence for each method in use. It names its cells only if other cells had another method."""
    cells: dict[str, dict[str, None]] = {}
    for plan in plans:
        for first, *rest in methods.groups(plan):
            for cell in (cell for cell in rest if first.shared_rounds(cell)):
                named = first if plan.plan.HasField("experiment") else cell
                cells.setdefault(_method_text(plan, first, cell), {})[full_name(named.cell)] = None
    if len(cells) == 1:
        return [f"measured in {text}" for text in cells]
    return [f"{listed(list(names), 3)}: measured in {text}" for text, names in cells.items()]
