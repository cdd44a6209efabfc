"""Arithmetic in a type for which the library or the CPU has no fast path."""

import re

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_package, same_params, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.cpus import cpu_features, cpu_name
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.hotspot import Hotspot
from fleet_coordinator.analysis.hotspots.ops import op_costs

# For each narrow type and architecture, the CPU features for computing in that type. Any one of them is enough.
_FEATURES = {
    "float16": {"x86_64": ("avx512_fp16", "amx_fp16"), "aarch64": ("asimdhp",)},
    "bfloat16": {"x86_64": ("avx512_bf16", "amx_bf16"), "aarch64": ("bf16",)},
}
_SYMBOLS = {
    "bfloat16": re.compile(r"BFloat16|bf16"),
    "float16": re.compile(r"Half\b|HALF_|half_to_|_to_half|fp16|__(extend|trunc)\w*hf"),
    "long double": re.compile(r"LONGDOUBLE_|__(add|sub|mul|div)tf3"),
}
_REFERENCE = re.compile(r"slow_|thnn_|^(ref|gemm:ref|simple)\b")
_MATH_MODE = r"FPMATH_MODE$"


def _missing_feature(side: Side, dtype: str) -> str:
    """Names the CPU feature for `dtype` that the side's host lacks, if any."""
    wanted = _FEATURES.get(dtype, {}).get(side.facts.arch, ())
    return wanted[0] if wanted and set(wanted).isdisjoint(cpu_features(side.facts)) else ""


def _ops(gap: Gap, dtype: str) -> list[Hotspot]:
    """Returns the ops that compute in `dtype` without a fast path, where the fast side has one or uses another type."""
    costs = [cost for _, cost in op_costs(gap.fast).values()]
    fast_uses_it = 2 * sum(cost.seconds for cost in costs if dtype in cost.dtypes) > sum(cost.seconds for cost in costs)
    lacks = bool(_missing_feature(gap.slow, dtype))

    def falls_back(op: Hotspot) -> bool:
        is_reference = any(map(_REFERENCE.search, (op.name, *op.slow.kernels[:1])))
        if not fast_uses_it:
            return lacks or is_reference
        is_other_kernel = bool(op.replaces) or op.fast.kernels != op.slow.kernels
        return (lacks and not _missing_feature(gap.fast, dtype)) or (is_reference and is_other_kernel)

    return [op for op in gap.ops if dtype in op.slow.dtypes and falls_back(op)]


def _symbols(gap: Gap, dtype: str) -> list[Hotspot]:
    """Returns the native hotspots named after `dtype`, if the fast side spends little of its time in such code."""

    def is_of_type(name: str) -> bool:
        return next((found for found, pattern in _SYMBOLS.items() if pattern.search(name)), None) == dtype

    before, _ = gap.native.seconds(lambda time: is_of_type(time.symbol))
    return [found for found in gap.at("native") if is_of_type(found.name)] if before < 0.1 * gap.fast.seconds else []


def _weight(hotspots: list[Hotspot]) -> float:
    """An op records its dtypes, while a symbol's name only hints at them, so ops get a lead of a quarter of the gap."""
    return sum(hotspot.share for hotspot in hotspots) + (0.25 if hotspots and hotspots[0].level == "op" else 0)


def find(gap: Gap) -> Finding | None:
    signs = [(dtype, found) for dtype in _SYMBOLS for found in (_ops(gap, dtype), _symbols(gap, dtype))]
    dtype, hotspots = max(signs, key=lambda sign: _weight(sign[1]))
    if not hotspots:
        return _math_mode(gap)
    first, lacked = hotspots[0], _missing_feature(gap.slow, dtype)
    evidence = [describe.hotspot_cost(gap, hotspot) for hotspot in hotspots[:2]]
    if first.fast.kernels != first.slow.kernels:
        kernels = (", ".join(cost.kernels) or "none" for cost in (first.fast, first.slow))
        evidence.append(describe.contrast(gap, "its oneDNN kernel", *kernels))
    if lacked:
        evidence.append(f"{cpu_name(gap.slow.facts)} lacks {lacked}")
    return Finding(
        "dtype-fallback",
        f"{gap.slow.name} computes in {dtype}, for which {first.package or 'its library'} has no fast path on this CPU",
        evidence,
        same_params(gap, "type|cast|precision|amp|half|16|double")
        or same_package(gap, first.package)
        or Remedy(advice="compute in float32 on this CPU"),
        sum(hotspot.share for hotspot in hotspots),
        suspects=[("cpu", "features")],
    )


def _math_mode(gap: Gap) -> Finding | None:
    """Returns a finding if a variable differs that lets oneDNN compute float32 ops in a narrower type."""
    variables, ops = gap.changed_variables(_MATH_MODE), [op for op in gap.ops if op.fast.kernels or op.slow.kernels]
    if not (variables and any(op.fast.kernels != op.slow.kernels for op in ops)):
        return None
    return Finding(
        "dtype-fallback",
        f"oneDNN computes in another precision in {gap.slow.name}, under {variables[0]}",
        [describe.hotspot_cost(gap, ops[0]), *describe.variable_contrasts(gap, variables)],
        same_variables(gap, variables),
        sum(op.share for op in ops),
    )
