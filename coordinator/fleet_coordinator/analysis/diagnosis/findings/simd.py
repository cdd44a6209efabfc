"""The same work is done with narrower vector instructions."""

import re
from collections.abc import Iterator

from fleet_coordinator.analysis.diagnosis.findings import finding as words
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
# Of a function's time.
_VECTORISED = 0.2

# A share, the package, the sets of the fast side and the slow one, and the evidence.
Sign = tuple[float, str, str, str, list[str]]


def _in_names(gap: Gap) -> Iterator[Sign]:
    """One function or oneDNN kernel whose name tells a lower set on the slow side."""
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
            if hotspot.level == level and instruction_set(fast)[0] > max(1, instruction_set(slow)[0])
        ]
        if lower:
            (first, fast, slow), share = lower[0], sum(hotspot.share for hotspot, _, _ in lower)
            yield share, first.package, fast, slow, [words.hotspot_cost(gap, hotspot) for hotspot, _, _ in lower[:2]]


def _in_dispatch(gap: Gap) -> Iterator[Sign]:
    """A package that says that it has fewer features, and whose own libraries take the time."""
    for package, key in _DISPATCH.items():
        fast, slow = (max(map(instruction_set, text.split()), default=(0, "")) for text in gap.configured(key))
        if fast[0] > slow[0] > 0:
            share = gap.native.share(lambda time, name=package: time.library.package == name and not is_blas(time))  # type: ignore[misc]
            hot = [words.hotspot_cost(gap, hotspot) for hotspot in gap.at("native") if hotspot.package == package]
            yield share, package, fast[1], slow[1], hot[:2]


def _in_flags(gap: Gap) -> Iterator[Sign]:
    for library, share in gap.hot_libraries[:3]:
        twin = gap.twin(library)
        if twin and twin.flags and library.flags:
            fast, slow = (
                max(
                    map(
                        instruction_set,
                        re.findall(r"(?<!\S)-m(?!no-|tune)(?:arch=)?(\S+)", each.flags.replace("x86-64-", "x86_")),
                    ),
                    default=(0, ""),
                )
                for each in (twin, library)
            )
            if fast[0] > max(2, slow[0]):
                flags = words.contrast(gap, f"flags of {words.owned(library)}", twin.flags, library.flags)
                yield (
                    share,
                    library.package,
                    fast[1],
                    slow[1] or "baseline",
                    [words.library_cost(gap, library, share), flags],
                )


def _in_instructions(gap: Gap) -> Iterator[Sign]:
    """The same function, or a stripped library, whose sampled instructions are narrower."""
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
        parts = words.contrast(gap, f"its time in {width} vector instructions", f"{before:.0%}", f"{after:.0%}")
        share = sum(hotspot.share for hotspot, *_ in narrower)
        yield share, first.package, f"{width} vector", "scalar or narrower", [words.hotspot_cost(gap, first), parts]


def find(gap: Gap) -> Finding | None:
    if gap.fast.facts.arch != gap.slow.facts.arch:
        return None
    sign = max(
        (*_in_names(gap), *_in_dispatch(gap), *_in_flags(gap), *_in_instructions(gap)),
        key=lambda sign: round(sign[0] * 3),
        default=None,
    )
    if sign is None:
        return None
    share, package, fast, slow, evidence = sign
    variables = gap.changed_variables(_LIMITING)
    lacking = [name for name in telling_features(gap.fast.facts) if name not in telling_features(gap.slow.facts)]
    evidence += [f"the CPU of {gap.slow.name} lacks {listed(lacking, 4)}"] * bool(lacking)
    advice = (
        f"run it on a CPU with {fast}{' instructions' * (' ' in fast)}"
        if lacking
        else f"use a build of {package or 'it'} with {fast} code"
    )
    return Finding(
        "simd",
        f"{package or 'the workload'} runs {slow} code in {gap.slow.name}, and {fast} code in {gap.fast.name}",
        [*evidence, *words.variable_contrasts(gap, variables)],
        same_variables(gap, variables) or (not lacking and same_package(gap, package)) or Remedy(advice=advice),
        share,
        DIRECT if variables or lacking else SYMPTOM,
        [("cpu", "features"), ("configuration", _DISPATCH.get(package, ""))],
    )
