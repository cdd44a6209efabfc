"""Something is called far more often, and the calls themselves are no slower."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import package_clause, remedy_for, suspect_package
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot, Level
from fleet_coordinator.analysis.hotspots.ops import op_costs
from fleet_coordinator.analysis.strengths import SYMPTOM
from fleet_coordinator.wording import units

_LEAST_CALLS = 100
_TIMES_MORE = 10
# Code that the fast side never calls may only be renamed. It must be called this many times more than anything there.
_TIMES_MORE_IF_NEW = 3


def _counts(gap: Gap, level: Level) -> list[list[float]]:
    """Return, for each side, the call count of every function or op."""
    if level == "python":
        return [list(stacks.calls.values()) for stacks in (gap.python.fast, gap.python.slow)]
    return [[cost.calls or 0 for _, cost in op_costs(side).values()] for side in gap.sides]


def _exploded(gap: Gap, hotspots: list[Hotspot]) -> list[Hotspot]:
    """Returns the hotspots that the slow side calls far more often than the fast side does."""
    most = max(_counts(gap, hotspots[0].level)[0], default=0) if hotspots else 0

    def is_exploded(fast: float, slow: float) -> bool:
        return slow >= max(_LEAST_CALLS, _TIMES_MORE * fast if fast else _TIMES_MORE_IF_NEW * most)

    return [h for h in hotspots if h.fast.calls is not None and is_exploded(h.fast.calls, h.slow.calls or 0)]


def find(gap: Gap) -> Finding | None:
    levels = _exploded(gap, gap.ops), _exploded(gap, gap.at("python"))
    hotspots = max(levels, key=lambda found: sum(hotspot.share for hotspot in found))
    if not hotspots:
        return None
    first, package = hotspots[0], suspect_package(gap)
    fast, slow = (units.count(cost.calls or 0) for cost in (first.fast, first.slow))
    all_calls = (units.count(sum(counts)) for counts in _counts(gap, first.level))
    totals = describe.contrast(gap, "all ops" if first.level == "op" else "all Python calls", *all_calls)
    is_cut = first.level == "op" and gap.slow.evidence.trace and gap.slow.evidence.trace.cut_short
    slow = f"at least {slow}" if is_cut else slow
    instead = f"{fast} times" if first.fast.calls else "never"
    instead = f"calls {first.replaces} {instead}" if first.replaces else instead
    return Finding(
        "call-explosion",
        f"{gap.slow.name} calls {first.name} {slow} times in each call, and {gap.fast.name} "
        f"{instead}{package_clause(gap, package)}",
        [*(describe.hotspot_cost(gap, hotspot) for hotspot in hotspots[:3]), totals],
        remedy_for(gap, package, f"batch the calls of {first.name}, or keep their result"),
        sum(hotspot.share for hotspot in hotspots),
        SYMPTOM,
    )
