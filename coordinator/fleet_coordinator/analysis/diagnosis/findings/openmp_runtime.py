"""The time goes to waiting in OpenMP, and the slow side has another runtime or another wait policy."""

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding, Suspects
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, library_of, same_swaps, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import file_name, library_name, providers, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.analysis.strengths import DIRECT, HINT, SYMPTOM
from fleet_proto.schema.evidence_pb2 import Library

_WAITING = r"^(OMP_WAIT_POLICY|GOMP_SPINCOUNT|KMP_(BLOCKTIME|LIBRARY|USE_YIELD|\w*BARRIER\w*))$"
_BUILDS = {
    "libgomp": "conda:libgomp#libgomp.so.1",
    "libomp": "conda:llvm-openmp#libomp.so",
    "libiomp": "pypi:intel-openmp#libiomp5.so",
}


def _runtime(side: Side, times: list[NativeTime]) -> Library | None:
    """Returns the OpenMP runtime that was sampled, or else the one that libraries are bound to."""
    ran = (time.library for time in times if time.library.identity.role == "openmp")
    return next(ran, None) or next(map(side.library, providers(side.process, "openmp")), None)


def find(gap: Gap) -> Finding | None:
    fast, slow = _runtime(gap.fast, gap.native.fast), _runtime(gap.slow, gap.native.slow)
    if fast is None or slow is None:
        return None
    if fast.sha256 != slow.sha256 and any(time.library.sha256 == fast.sha256 for time in gap.native.slow):
        return None  # The slow side runs both runtimes; `openmp_multiple` reports that.
    variables = gap.changed_variables(_WAITING)
    evidence = [*describe.contention_costs(gap), *describe.variable_contrasts(gap, variables)]
    callers = providers(gap.slow.process, "openmp").get(slow.path, [])
    caller = file_name(max(callers, key=lambda path: gap.slow.library(path).size, default="the workload"))
    suspects: Suspects = [("library", library_name(slow.path)), ("binding", "openmp")]
    builds = (
        f"{title(library.identity)} in {file_name(library.path)} ({library.sha256[:8]})" for library in (fast, slow)
    )
    runtimes = describe.contrast(gap, "runtime", *builds)

    runtime = title(slow.identity, version=False)
    other_kind = fast.identity.implementation != slow.identity.implementation
    if variables and not other_kind:
        summary = f"{runtime} waits in another way in {gap.slow.name}, under {', '.join(variables)}"
        return Finding("openmp-runtime", summary, evidence, same_variables(gap, variables), gap.contention)
    if not other_kind and (fast.sha256 == slow.sha256 or not gap.is_same_arch):
        return None
    # Any runtime waits longer with more threads per CPU, so extra crowding weakens the evidence.
    alike = gap.slow.load.crowding <= max(1, gap.fast.load.crowding)
    remedy = same_swaps(gap)
    if not remedy and other_kind:
        remedy = Remedy({"replace_libraries": {file_name(slow.path): _BUILDS[fast.identity.implementation]}})
    summary = (
        f"{caller} is bound to {runtime} in {gap.slow.name}, and to "
        f"{title(fast.identity, version=False) if other_kind else 'another build of it'} in {gap.fast.name}"
    )
    strength = DIRECT if other_kind and alike else SYMPTOM if other_kind or alike else HINT
    # The remedy swaps only the library: swapping its whole package would confirm the finding for any cause in there.
    advice = f"use {gap.fast.name}'s {file_name(fast.path)}"
    remedy = remedy or library_of(gap.fast, fast, slow) or Remedy(advice=advice)
    return Finding("openmp-runtime", summary, [*evidence, runtimes], remedy, gap.contention, strength, suspects)
