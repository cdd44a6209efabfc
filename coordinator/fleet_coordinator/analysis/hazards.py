"""Warns of what was seen inside trials, such as a busy host, and of profiles that could not be taken."""

from collections.abc import Iterator, Sequence

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.diagnosis.findings.describe import owned
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.gpus import gpu_hazards
from fleet_coordinator.analysis.facts.libraries import file_name, providers
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.kernels.cells import timeline_of
from fleet_coordinator.analysis.kernels.rules import unexplained_slowness
from fleet_coordinator.analysis.kernels.rules.stragglers import straggler_of
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_coordinator.analysis.warnings import Warning
from fleet_coordinator.wording.names import full_name, listed
from fleet_coordinator.wording.units import counted
from fleet_proto.protocol import LONGEST_SAMPLING_SECONDS
from fleet_proto.schema.evidence_pb2 import (
    PROFILER_KERNELS,
    PROFILER_MEMORY,
    PROFILER_OPS,
    PROFILER_PATTERNS,
    PROFILER_SETUP,
    PROFILER_SOURCES,
    Profiler,
)

# Waiting, throttling or stolen CPU time is reported beyond this share of the timed seconds.
_NOTABLE_SHARE = 0.1
# The kernel counts CPU time in ticks, which are too coarse for a shorter timing than this.
_LEAST_SECONDS = 0.5
_OTHER_PROFILES = {
    PROFILER_SETUP: "profile of its set-up",
    PROFILER_MEMORY: "trace of its allocations",
    PROFILER_PATTERNS: "times of its regular expressions",
    PROFILER_SOURCES: "sources",
}


def find_hazards(sides: Sequence[Side], diagnoses: Sequence[Diagnosis]) -> Iterator[Warning]:
    gaps = [diagnosis.gap for diagnosis in diagnoses if diagnosis.gap]
    yield from _busy_hosts(sides)
    for gap in gaps:
        yield from _of_gpu_gap(gap)
    # A hazard that is already a finding about the same cell is not repeated as a warning.
    explained = {(d.gap.slow.evidence.cell.id, finding.kind) for d in diagnoses if d.gap for finding in d.findings}
    for side in sides:
        own = [*_of_threads(side), *_of_gpu(side)]
        yield from (warning for warning in own if (side.evidence.cell.id, warning.kind) not in explained)
    # The cells of one host mostly lack the same evidence for the same reason, so they share one warning.
    lacking: dict[str, list[str]] = {}
    for side in sides:
        for text in _missing_evidence(side):
            lacking.setdefault(text, []).append(full_name(side.evidence.cell))
    for gap in gaps:
        for kept, levels in ((gap.sampled, "Python or native"), (gap.traced, "op")):
            if not (kept or gap.is_on_gpu):
                text = f"no {levels} hotspots, since it was not slow while it was profiled"
                lacking.setdefault(text, []).append(full_name(gap.slow.evidence.cell))
        for text in _missing_for_culprit(gap):
            lacking.setdefault(text, []).append(full_name(gap.slow.evidence.cell))
    for text, cells in lacking.items():
        yield Warning("missing-evidence", f"{listed(list(dict.fromkeys(cells)), 3)}: {text}")


def _missing_for_culprit(gap: Gap) -> Iterator[str]:
    """Says why the code that is charged with the gap cannot be shown or named."""
    function = gap.blames[0].function if gap.blames and gap.blames[0].share >= SUPPORT else None
    if function and function.library and not function.name:
        yield f"no function can be named in {file_name(function.library)}, since that library is stripped"
    elif function and function.file and not function.library and gap.slow.evidence.sources is not None:
        for problem in gap.sources.problems(function)[:1]:
            yield f"no diff of {function}, since {'its package has no sources' if problem == 'compiled' else problem}"
        if function.file.startswith("<"):
            yield f"no diff of {function}, since that code is generated"


def _busy_hosts(sides: Sequence[Side]) -> Iterator[Warning]:
    for host in dict.fromkeys(side.evidence.cell.host for side in sides):
        own = (side for side in sides if side.evidence.cell.host == host)
        loads = [side.load for side in own if side.load.timed_seconds >= _LEAST_SECONDS]
        waited = [load for load in loads if load.queued > _NOTABLE_SHARE and load.others > 2 * _NOTABLE_SHARE]
        if waited:
            load = max(waited, key=lambda load: load.others)
            summary = f"trials waited for a CPU {load.queued:.0%} of the time"
            yield Warning("busy-host", f"{host}: {summary}, while other processes kept {load.others:.1f} CPUs busy")
        stolen = max((load.stolen / max(1, len(load.cpus)) for load in loads), default=0)
        if stolen > _NOTABLE_SHARE:
            yield Warning("busy-host", f"{host}: its hypervisor took {stolen:.0%} of the CPUs' time during trials")


def _of_threads(side: Side) -> Iterator[Warning]:
    name, load = full_name(side.evidence.cell), side.load
    runtimes = providers(side.process, "openmp")
    if len(runtimes) > 1:
        names = listed([owned(side.library(path)) for path in runtimes])
        summary = f"{name} calls into {len(runtimes)} OpenMP runtimes, which may compete for the CPUs: {names}"
        yield Warning("openmp-multiple", summary)
    if load.throttled > _NOTABLE_SHARE and side.facts.cgroup_cpus:
        summary = f"{name} was held back by a quota of {side.facts.cgroup_cpus:g} CPUs"
        yield Warning("oversubscription", f"{summary}, with {counted(len(load.threads), 'busy thread')}")


def _of_gpu(side: Side) -> Iterator[Warning]:
    yield from (Warning(*hazard) for hazard in gpu_hazards(side.evidence))
    timeline = timeline_of(side.evidence, full_name(side.evidence.cell))
    if timeline and (late := straggler_of(timeline)):
        yield Warning("straggler", late.words(timeline.name))


def _of_gpu_gap(gap: Gap) -> Iterator[Warning]:
    if gap.kernels and (slowness := unexplained_slowness(gap.kernels)):
        yield Warning("gpu-slower", slowness)
    if gap.fast.evidence.uses_gpu and gap.slow.evidence.process and not gap.slow.evidence.uses_gpu:
        yield Warning("gpu-unused", f"{gap.fast.name} works on a GPU, and {gap.slow.name} never touches one")


def _missing_evidence(side: Side) -> Iterator[str]:
    cell, profile = side.evidence, side.profile
    profiles: dict[Profiler.ValueType, tuple[str, object]] = {
        PROFILER_OPS: ("op trace", cell.trace),
        PROFILER_KERNELS: ("kernel trace", cell.kernels),
    }
    profiles |= {profiler: (what, None) for profiler, what in _OTHER_PROFILES.items()}
    for profiler, failure in cell.profile_failures.items():
        what, kept = profiles.get(profiler, ("sampling", cell.profile))
        outcome = f"its {what} ended early" if kept else f"no {what}"
        yield f"{outcome}: under the profiler, {failure.problem.message}"
    if cell.trace and cell.trace.cut_short:
        yield f"its op trace covers only the start of one call: {cell.trace.cut_short}"
    if cell.gpu_trace:
        yield from (f"its kernel trace {flaw}" for flaw in cell.gpu_trace.flaws)
    if cell.gpu_trace_problem:
        yield f"no kernel trace: {cell.gpu_trace_problem}"
    if cell.kernels and cell.kernels.problem:
        yield f"{'its kernel trace is incomplete' if cell.kernels.files else 'no kernel trace'}: {cell.kernels.problem}"
    yield from (f"`collect` {problem}" for problem in (cell.collected.problems if cell.collected else ()))
    if profile.partial:
        yield f"its samples cover only {LONGEST_SAMPLING_SECONDS} s of one call"
    for level, problem in sorted(profile.problems.items()):
        if level == "native" and profile.native_tool:
            yield f"native hotspots are those of the calling thread alone, since {problem}"
        elif level == "joined":
            yield f"no native call stacks, since {problem}"
        elif level == "processes":
            yield f"some Python stacks are missing, since {problem}"
        else:
            yield f"no {'Python' if level == 'python' else level} hotspots, since {problem}"
    for problem in (other.problems["memory"] for other in cell.other_profiles.values() if "memory" in other.problems):
        yield f"no allocation sites, since {problem}"
    for level, problem in sorted(cell.stuck.problems.items()) if cell.stuck else ():
        if level != "native":
            yield f"Python stacks of where it was stuck are missing, since {problem}"
    for library in side.process.libraries:
        if library.problem:
            yield f"{file_name(library.path)} could not be identified: {library.problem}"
    yield from side.process.unseen
