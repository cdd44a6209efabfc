"""The time goes to a BLAS that is another one, has chosen other kernels or has fewer threads, or to doing without."""

import re

from fleet_coordinator.analysis.diagnosis.findings import finding as words
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import (
    Remedy,
    same_package,
    same_params,
    same_swaps,
    same_variables,
)
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.instructions import instruction_set
from fleet_coordinator.analysis.facts.libraries import components, library_name, title
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.analysis.hotspots.system import is_spinning
from fleet_coordinator.analysis.strengths import DIRECT, HINT, SUPPORT, SYMPTOM
from fleet_proto.schema.evidence_pb2 import Component

_CHOOSING = r"^(OPENBLAS_(CORETYPE|L2_SIZE)|MKL_(CBWR|ENABLE_INSTRUCTIONS|DEBUG_CPU_TYPE)|BLIS_ARCH_TYPE|FLEXIBLAS)$"
_THREADS = r"^(OPENBLAS|MKL|BLIS|GOTO|OMP)_NUM_THREADS$"
_EMBEDDED = re.compile(r"mkl_(blas|lapack)_|^[sdcz]ge(mm|mv)_|^bli_")
_OWN_LOOPS = re.compile(r"noblas|matmul|gemm|_dot\b", re.I)


def is_blas(time: NativeTime) -> bool:
    if time.kernel_entry or is_spinning(time):
        return False
    return time.library.identity.role in ("blas", "lapack") or bool(_EMBEDDED.search(time.symbol))


def _in_use(times: list[NativeTime]) -> tuple[NativeTime, Component, str] | None:
    """Its hottest symbol, what it is, and its kernels."""
    hottest = max(filter(is_blas, times), key=lambda time: time.seconds, default=None)
    if hottest is None:
        return None
    component = next(components(hottest.library, "blas", "lapack"), Component(implementation="a BLAS"))
    by_symbol = instruction_set(hottest.symbol)[1]
    # MKL names a code path even where it then takes another, so its symbols are the better witness.
    return (
        hottest,
        component,
        by_symbol if component.implementation == "mkl" and by_symbol else component.kernel or by_symbol,
    )


def find(gap: Gap) -> Finding | None:
    before, after = _in_use(gap.native.fast), _in_use(gap.native.slow)
    share = gap.native.share(is_blas)
    if before is None or after is None or share < SUPPORT:
        return _without(gap, before[1]) if before else None
    (fast, fast_blas, fast_kernel), (slow, slow_blas, slow_kernel) = before, after
    slow_name, fast_name = gap.slow.name, gap.fast.name
    variables, strength = gap.changed_variables(_CHOOSING), DIRECT
    remedy = same_variables(gap, variables) or same_swaps(gap) or same_package(gap, slow.library.package)
    same_arch = gap.fast.facts.arch == gap.slow.facts.arch

    if fast_blas.implementation != slow_blas.implementation:
        summary = f"{slow_name} computes with {title(slow_blas)}, and {fast_name} with {title(fast_blas)}"
    elif fast_kernel != slow_kernel and fast_kernel and slow_kernel:
        summary = f"{title(slow_blas)} runs its {slow_kernel} kernels in {slow_name}"
        summary += f", and its {fast_kernel} ones in {fast_name}"
        if (
            slow_blas.implementation == "openblas"
            and gap.fast.facts.cpuinfo == gap.slow.facts.cpuinfo
            and not variables
        ):
            remedy = Remedy({"env": {"OPENBLAS_CORETYPE": fast_kernel}})
        strength = DIRECT if same_arch else SYMPTOM
    elif gap.lost_parallelism >= SUPPORT and len(gap.slow.load.threads) < len(gap.fast.load.threads):
        threads = [len(side.load.threads) for side in (gap.fast, gap.slow)]
        summary = f"{title(slow_blas)} runs on {threads[1]} of the {threads[0]} threads that it has in {fast_name}"
        variables, share = gap.changed_variables(_THREADS), min(share, gap.lost_parallelism)
        asked = [side.settings.get("threads") for side in (gap.fast, gap.slow)]
        remedy = Remedy({"threads": threads[0]}) if asked[0] != asked[1] else same_variables(gap, variables) or remedy
        strength = SYMPTOM
    elif fast.library.sha256 != slow.library.sha256 and same_arch and slow.library.identity.role:
        summary = f"{slow_name} has another build of its BLAS: {title(slow_blas)} against {title(fast_blas)}"
        # Its package may as well have asked more of it.
        strength = HINT if slow.library.package in gap.changed_packages or same_params(gap) else SYMPTOM
    else:
        return None
    evidence = [
        words.cost(gap, "BLAS", *gap.native.seconds(is_blas), gap.native.share(is_blas)),
        words.contrast(gap, "hottest symbol", fast.name, slow.name),
        *words.variable_contrasts(gap, variables),
    ]
    remedy = remedy or Remedy(advice=f"try a newer build of {title(slow_blas, version=False)}, or another BLAS")
    suspects = [("library", library_name(slow.library.path)), ("binding", "blas"), ("kernel", slow_blas.implementation)]
    return Finding("blas", summary, evidence, remedy, share, strength, suspects)


def _without(gap: Gap, blas: Component) -> Finding | None:
    def is_own_loop(time: NativeTime) -> bool:
        return bool(_OWN_LOOPS.search(time.symbol)) and not (time.kernel_entry or is_blas(time))

    before, after = gap.native.seconds(is_blas)
    loop = max(filter(is_own_loop, gap.native.slow), key=lambda time: time.seconds, default=None)
    if loop is None or before < SUPPORT * gap.fast.seconds or after > before / 2:
        return None
    share = sum(hotspot.share for hotspot in gap.at("native") if _OWN_LOOPS.search(hotspot.name))
    return Finding(
        "blas",
        f"{gap.slow.name} multiplies in {loop.symbol}, where {gap.fast.name} calls {title(blas)}",
        [words.hotspot_cost(gap, hotspot) for hotspot in gap.at("native") if _OWN_LOOPS.search(hotspot.name)][:2],
        same_package(gap, loop.library.package)
        or same_params(gap)
        or Remedy(advice="BLAS takes only contiguous operands of float32, float64 and their complex types"),
        share,
        SYMPTOM,
    )
