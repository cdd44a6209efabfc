"""The same code is slower because its operands are subnormal, which many CPUs handle in microcode."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_params
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.cpus import cpu_name
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.hotspots.system import is_spinning
from fleet_coordinator.analysis.strengths import DIRECT, HINT
from fleet_coordinator.wording import units

_TIMES_SLOWER = 1.3


def _is_same_code_slower(hotspot: Hotspot) -> bool:
    fast, slow = hotspot.fast, hotspot.slow
    same_work = (fast.calls, fast.shapes, fast.dtypes) == (slow.calls, slow.shapes, slow.dtypes)
    return same_work and not hotspot.replaces and 0 < _TIMES_SLOWER * fast.seconds < slow.seconds


def find(gap: Gap) -> Finding | None:
    fast, slow = gap.fast.profile, gap.slow.profile
    if not slow.met_subnormals or slow.flushes_subnormals or not fast.seconds_a_call:
        return None
    cpus = [cpu_name(side.facts) for side in gap.sides]
    only_on_slow_side = fast.flushes_subnormals or (not fast.met_subnormals and gap.is_same_arch)
    if not only_on_slow_side and cpus[0] == cpus[1]:
        return None
    not_arithmetic = {
        time.name
        for time in gap.native.slow
        if time.kernel_entry or is_spinning(time) or time.library.identity.role in ("interpreter", "libc")
    }
    native = [hotspot for hotspot in gap.at("native") if hotspot.name not in not_arithmetic]
    levels = ([hotspot for hotspot in level if _is_same_code_slower(hotspot)] for level in (gap.ops, native))
    hotspots = max(levels, key=lambda found: sum(hotspot.share for hotspot in found))
    if not hotspots:
        return None
    first = hotspots[0]
    other = "meets none" if only_on_slow_side else f"runs on {cpus[0]}"
    flush = "call torch.set_flush_denormal(True)" if first.package == "torch" else "set values that small to zero"
    if fast.flushes_subnormals:
        other = "flushes them to zero"
        flush += f"; in {gap.fast.name}, importing a library built with -ffast-math may have set that mode"
    return Finding(
        "denormals",
        f"{gap.slow.name} computes with subnormal numbers, and {gap.fast.name} {other}",
        [
            *(describe.hotspot_cost(gap, hotspot) for hotspot in hotspots[:2]),
            f"the same code takes {units.factor(first.slow.seconds / first.fast.seconds)} times as long, "
            "with the CPU's flag for a subnormal operand set",
        ],
        same_params(gap) + Remedy(advice=flush),
        sum(hotspot.share for hotspot in hotspots),
        DIRECT if only_on_slow_side else HINT,
    )
