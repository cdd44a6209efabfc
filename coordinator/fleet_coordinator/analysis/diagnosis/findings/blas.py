"""The slow side has another BLAS, other BLAS kernels or fewer BLAS threads, or multiplies without a BLAS."""

import re

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding, Suspects
from fleet_coordinator.analysis.diagnosis.findings.remedy import (
    Remedy,
    conda_blas,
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

_DISPATCH = r"^(OPENBLAS_(CORETYPE|L2_SIZE)|MKL_(CBWR|ENABLE_INSTRUCTIONS|DEBUG_CPU_TYPE)|BLIS_ARCH_TYPE|FLEXIBLAS)$"
_THREAD_VARIABLES = r"^(OPENBLAS|MKL|BLIS|GOTO|OMP)_NUM_THREADS$"
_BLAS_SYMBOLS = re.compile(r"mkl_(blas|lapack)_|^[sdcz]ge(mm|mv)_|^bli_")
_OWN_LOOPS = re.compile(r"noblas|matmul|gemm|_dot\b", re.I)


def is_blas(time: NativeTime) -> bool:
    if time.kernel_entry or is_spinning(time):
        return False
    return time.library.identity.role in ("blas", "lapack") or bool(_BLAS_SYMBOLS.search(time.symbol))


def blas_in_use(times: list[NativeTime]) -> tuple[NativeTime, Component, str] | None:
    """Returns a side's costliest BLAS symbol, the BLAS that it belongs to, and the name of that BLAS's kernels."""
    hottest = max(filter(is_blas, times), key=lambda time: time.seconds, default=None)
    if hottest is None:
        return None
    component = next(components(hottest.library, "blas", "lapack"), Component(implementation="a BLAS"))
    by_symbol = instruction_set(hottest.symbol)[1]
    # MKL may report one code path and run another, so its symbols are more reliable than its report.
    kernel = by_symbol if component.implementation == "mkl" and by_symbol else component.kernel or by_symbol
    return hottest, component, kernel


def find(gap: Gap) -> Finding | None:
    before, after = blas_in_use(gap.native.fast), blas_in_use(gap.native.slow)
    share = gap.native.share(is_blas)
    if before is None or after is None or share < SUPPORT:
        return _find_own_loops(gap, before[1]) if before else None
    (fast, fast_blas, fast_kernel), (slow, slow_blas, slow_kernel) = before, after
    slow_name, fast_name = gap.slow.name, gap.fast.name
    variables, strength = gap.changed_variables(_DISPATCH), DIRECT
    remedy = same_variables(gap, variables) or same_swaps(gap) or same_package(gap, slow.library.package)

    if fast_blas.implementation != slow_blas.implementation:
        summary = f"{slow_name} computes with {title(slow_blas)}, and {fast_name} with {title(fast_blas)}"
        remedy = same_variables(gap, variables) or same_swaps(gap) or conda_blas(gap.slow, fast_blas) or remedy
    elif fast_kernel != slow_kernel and fast_kernel and slow_kernel:
        summary = f"{title(slow_blas)} runs its {slow_kernel} kernels in {slow_name}"
        summary += f", and its {fast_kernel} ones in {fast_name}"
        is_same_cpu = gap.fast.facts.cpuinfo == gap.slow.facts.cpuinfo
        if slow_blas.implementation == "openblas" and is_same_cpu and not variables:
            remedy = Remedy({"env": {"OPENBLAS_CORETYPE": fast_kernel}})
        strength = DIRECT if gap.is_same_arch else SYMPTOM
    elif gap.lost_parallelism >= SUPPORT and len(gap.slow.load.threads) < len(gap.fast.load.threads):
        threads = [len(side.load.threads) for side in gap.sides]
        summary = f"{title(slow_blas)} runs on {threads[1]} of the {threads[0]} threads that it has in {fast_name}"
        variables, share = gap.changed_variables(_THREAD_VARIABLES), min(share, gap.lost_parallelism)
        asked = [side.settings.get("threads") for side in gap.sides]
        remedy = Remedy({"threads": threads[0]}) if asked[0] != asked[1] else same_variables(gap, variables) or remedy
        strength = SYMPTOM
    elif fast.library.sha256 != slow.library.sha256 and gap.is_same_arch and slow.library.identity.role:
        summary = f"{slow_name} has another build of its BLAS: {title(slow_blas)} against {title(fast_blas)}"
        # If the calling package or the params differ too, the BLAS may simply have been given more work.
        strength = HINT if slow.library.package in gap.changed_packages or same_params(gap) else SYMPTOM
    else:
        return None
    evidence = [
        describe.cost(gap, "BLAS", *gap.native.seconds(is_blas), gap.native.share(is_blas)),
        describe.contrast(gap, "hottest symbol", fast.name, slow.name),
        *describe.variable_contrasts(gap, variables),
    ]
    remedy = remedy or Remedy(advice=f"try a newer build of {title(slow_blas, version=False)}, or another BLAS")
    library = library_name(slow.library.path)
    suspects: Suspects = [("library", library), ("binding", "blas"), ("kernel", slow_blas.implementation)]
    return Finding("blas", summary, evidence, remedy, share, strength, suspects)


def _find_own_loops(gap: Gap, blas: Component) -> Finding | None:
    """Returns a finding if the slow side multiplies in a library's own loops where the fast side calls `blas`."""

    def is_own_loop(time: NativeTime) -> bool:
        return bool(_OWN_LOOPS.search(time.symbol)) and not (time.kernel_entry or is_blas(time))

    before, after = gap.native.seconds(is_blas)
    loop = max(filter(is_own_loop, gap.native.slow), key=lambda time: time.seconds, default=None)
    if loop is None or before < SUPPORT * gap.fast.seconds or after > before / 2:
        return None
    hotspots = [hotspot for hotspot in gap.at("native") if _OWN_LOOPS.search(hotspot.name)]
    return Finding(
        "blas",
        f"{gap.slow.name} multiplies in {loop.symbol}, where {gap.fast.name} calls {title(blas)}",
        [describe.hotspot_cost(gap, hotspot) for hotspot in hotspots[:2]],
        same_package(gap, loop.library.package)
        or same_params(gap)
        or Remedy(advice="BLAS takes only contiguous operands of float32, float64 and their complex types"),
        sum(hotspot.share for hotspot in hotspots),
        SYMPTOM,
    )
