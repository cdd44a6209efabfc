"""The same work is done with narrower vector instructions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.blas import is_blas
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import Remedy, same_package, same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.cpus import telling_features
from fleet_coordinator.analysis.facts.instructions import instruction_set, without_instruction_set
from fleet_coordinator.analysis.hotspots.system import is_spinning
from fleet_coordinator.analysis.strengths import DIRECT, SYMPTOM
from fleet_coordinator.wording.names import listed
from fleet_proto.protocol import SCALABLE_VECTOR_BITS

_LIMITING = r"CPU_(FEATURES|CAPABILITY|DISABLE|NAME)|MAX_CPU_ISA|SIMD|ENABLE_AVX|_(ia32|arm)cap$|^GLIBC_TUNABLES$"
_DISPATCH = {"numpy": "numpy.simd", "torch": "torch.cpu_capability"}
# The fast side's set must rank above these. Every x86-64 build has SSE2, whether or not its flags say so.
_BASELINE_RANK, _SSE_RANK = instruction_set("baseline")[0], instruction_set("sse2")[0]
# A function counts as vectorised if this fraction of its time is in vector instructions of one width or wider.
_VECTORISED = 0.2


class Sign(NamedTuple):
    share: float
    package: str
    # The names of each side's instruction set.
    fast: str
    slow: str
    evidence: list[str]


def _in_names(gap: Gap) -> Iterator[Sign]:
    """Finds functions and oneDNN kernels whose names mention a lower instruction set on the slow side."""
    in_blas = {time.name for time in gap.native.slow if is_blas(time)}
    named = [(op, op.fast.kernels[0], op.slow.kernels[0]) for op in gap.ops if op.fast.kernels and op.slow.kernels]
    for hotspot in gap.at("native"):
        fast, slow = hotspot.replaces.partition(":")[2], hotspot.name.partition(":")[2]
        if hotspot.name not in in_blas and without_instruction_set(fast) == without_instruction_set(slow):
            named.append((hotspot, fast, slow))
    for level in ("op", "native"):
        lower = [
            (hotspot, instruction_set(fast)[1], instruction_set(slow)[1] or "baseline")
            for hotspot, fast, slow in named
            if hotspot.level == level and instruction_set(fast)[0] > max(_BASELINE_RANK, instruction_set(slow)[0])
        ]
        if lower:
            (first, fast, slow), share = lower[0], sum(hotspot.share for hotspot, _, _ in lower)
            yield Sign(share, first.package, fast, slow, [describe.hotspot_cost(gap, each) for each, _, _ in lower[:2]])


def _share_outside_blas(gap: Gap, package: str) -> float:
    return gap.native.share(lambda time: time.library.package == package and not is_blas(time))


def _in_dispatch(gap: Gap) -> Iterator[Sign]:
    """Finds packages that report a lower instruction set on the slow side, with the share in their own libraries."""
    for package, key in _DISPATCH.items():
        fast, slow = (max(map(instruction_set, text.split()), default=(0, "")) for text in gap.configured(key))
        if fast[0] > slow[0] > 0:
            share = _share_outside_blas(gap, package)
            hot = [describe.hotspot_cost(gap, hotspot) for hotspot in gap.at("native") if hotspot.package == package]
            yield Sign(share, package, fast[1], slow[1], hot[:2])


def _enabled_by(flags: str) -> tuple[int, str]:
    """Returns the rank and title of the highest instruction set that a compiler's -m flags enable."""
    targets = re.findall(r"(?<!\S)-m(?!no-|tune)(?:arch=)?(\S+)", flags.replace("x86-64-", "x86_"))
    return max(map(instruction_set, targets), default=(0, ""))


def _in_flags(gap: Gap) -> Iterator[Sign]:
    """Finds hot libraries that were compiled for a lower instruction set on the slow side."""
    for library, share in gap.hot_libraries[:3]:
        twin = gap.twin(library)
        if twin and twin.flags and library.flags:
            fast, slow = _enabled_by(twin.flags), _enabled_by(library.flags)
            if fast[0] > max(_SSE_RANK, slow[0]):
                flags = describe.contrast(gap, f"flags of {describe.owned(library)}", twin.flags, library.flags)
                evidence = [describe.library_cost(gap, library, share), flags]
                yield Sign(share, library.package, fast[1], slow[1] or "baseline", evidence)


def _in_instructions(gap: Gap) -> Iterator[Sign]:
    """Finds functions, or stripped libraries, whose sampled instructions are narrower on the slow side."""
    if not gap.fast.profile.native_tool == gap.slow.profile.native_tool == "perf":
        return
    keys = {
        time.name: time.key for time in gap.native.slow if not (time.kernel_entry or is_blas(time) or is_spinning(time))
    }
    narrower = []
    for hotspot in (found for found in gap.at("native") if found.name in keys and not found.replaces):
        fast, slow = (
            [time for time in times if time.key == keys[hotspot.name]] for times in (gap.native.fast, gap.native.slow)
        )
        for bits in sorted({time.vector_bits for time in fast} - {0}, reverse=True):
            before, after = (
                sum(t.seconds for t in side if t.vector_bits >= bits) / sum(t.seconds for t in side)
                for side in (fast, slow)
            )
            if before >= _VECTORISED and after < before / 4 and hotspot.fast.seconds > _VECTORISED * gap.fast.seconds:
                narrower.append((hotspot, bits, before, after))
                break
    if narrower:
        first, bits, before, after = narrower[0]
        width = "SVE" if bits == SCALABLE_VECTOR_BITS else f"{bits}-bit"
        parts = describe.contrast(gap, f"its time in {width} vector instructions", f"{before:.0%}", f"{after:.0%}")
        share = sum(hotspot.share for hotspot, *_ in narrower)
        evidence = [describe.hotspot_cost(gap, first), parts]
        yield Sign(share, first.package, f"{width} vector", "scalar or narrower", evidence)


def find(gap: Gap) -> Finding | None:
    if not gap.is_same_arch:
        return None
    # The most explicit signs come first. Shares are rounded to thirds, so that only a much larger one wins over them.
    signs = (*_in_names(gap), *_in_dispatch(gap), *_in_flags(gap), *_in_instructions(gap))
    sign = max(signs, key=lambda sign: round(sign.share * 3), default=None)
    if sign is None:
        return None
    share, package, fast, slow, evidence = sign
    variables = gap.changed_variables(_LIMITING)
    lacking = [name for name in telling_features(gap.fast.facts) if name not in telling_features(gap.slow.facts)]
    advice = f"use a build of {package or 'it'} with {fast} code"
    if lacking:
        evidence.append(f"the CPU of {gap.slow.name} lacks {listed(lacking, 4)}")
        advice = f"run it on a CPU with {fast}{' instructions' if ' ' in fast else ''}"
    return Finding(
        "simd",
        f"{package or 'the workload'} runs {slow} code in {gap.slow.name}, and {fast} code in {gap.fast.name}",
        [*evidence, *describe.variable_contrasts(gap, variables)],
        same_variables(gap, variables) or (not lacking and same_package(gap, package)) or Remedy(advice=advice),
        share,
        DIRECT if variables or lacking else SYMPTOM,
        [("cpu", "features"), ("configuration", _DISPATCH.get(package, ""))],
    )
