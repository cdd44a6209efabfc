"""Turns the likely causes from analysis/kernels into findings, each tied to a variable, param or library to test."""

from dataclasses import replace

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding, Suspects
from fleet_coordinator.analysis.diagnosis.findings.remedy import (
    Remedy,
    library_of,
    same_package,
    same_params,
    same_swaps,
    same_variables,
)
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.libraries import file_name, library_name, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.kernels import rules
from fleet_coordinator.analysis.kernels.rules.suspicion import Suspicion
from fleet_coordinator.analysis.strengths import DIRECT
from fleet_proto.schema.evidence_pb2 import Library

_SETTINGS = ("torch.matmul_tf32", "torch.cudnn_tf32", "torch.cudnn_benchmark", "torch.deterministic")


def as_finding(suspicion: Suspicion) -> Finding:
    remedy = Remedy(advice=suspicion.advice)
    return Finding(suspicion.kind, suspicion.summary, suspicion.evidence, remedy, suspicion.share, suspicion.strength)


def find(gap: Gap) -> list[Finding]:
    return [_tied(gap, suspicion) for suspicion in rules.suspicions(gap.kernels)] if gap.kernels else []


def _tied(gap: Gap, suspicion: Suspicion) -> Finding:
    found = as_finding(suspicion)
    variables = gap.changed_variables(suspicion.variables) if suspicion.variables else []
    libraries = _changed_libraries(gap, suspicion.libraries)
    settings = [(key, *gap.configured(key)) for key in _SETTINGS if suspicion.libraries]
    evidence = [
        *describe.variable_contrasts(gap, variables),
        *(describe.contrast(gap, file_name(slow.path), _release(fast), _release(slow)) for fast, slow in libraries),
        *(describe.contrast(gap, *setting) for setting in settings if "" != setting[1] != setting[2] != ""),
    ]
    summary = found.summary
    if variables:
        summary += f"; {variables[0]} is {gap.slow.process.variables.get(variables[0], 'unset')} there"
    elif libraries:
        summary += f"; it loads {_release(libraries[0][1])}, and {gap.fast.name} {_release(libraries[0][0])}"
    remedy = (
        _aligned(gap, suspicion.dimension, has_library=bool(libraries))
        or same_variables(gap, variables)
        or _same_libraries(gap, libraries)
        or (same_params(gap, suspicion.params) if suspicion.params else Remedy())
        or (same_package(gap, "torch") + found.remedy)
    )
    cpu: Suspects = [("cpu", "name")] if suspicion.kind == "gpu-idle" and not variables else []
    return replace(
        found,
        summary=summary,
        evidence=[*found.evidence, *evidence],
        remedy=remedy,
        strength=DIRECT if variables or libraries else found.strength,
        suspects=[
            *(("library", library_name(slow.path)) for _, slow in libraries),
            *(("package", slow.package) for _, slow in libraries),
            *(("gpu", title(slow.identity, version=False)) for _, slow in libraries),
            *(("configuration", key) for key, _, _ in settings),
            *cpu,
            ("gpu", "GPU"),
        ],
    )


def _release(library: Library) -> str:
    name = title(library.identity)
    return name if library.identity.version else f"{name} ({library.sha256[:8]})"


def _in_use(side: Side, implementation: str) -> Library | None:
    """Returns the copy that takes the calls: a preloaded one, or else the shortest name (cuDNN's main library)."""
    copies = [library for library in side.process.libraries if library.identity.implementation == implementation]
    preloaded = side.process.variables.get("LD_PRELOAD", "")
    return min(
        copies,
        key=lambda each: (file_name(each.path) not in preloaded or bool(each.package), len(file_name(each.path))),
        default=None,
    )


def _changed_libraries(gap: Gap, implementations: tuple[str, ...]) -> list[tuple[Library, Library]]:
    """Returns the (fast, slow) libraries that differ. Across architectures all files do, so only versions count."""
    pairs = ((_in_use(gap.fast, name), _in_use(gap.slow, name)) for name in implementations)
    same_arch = gap.fast.facts.arch == gap.slow.facts.arch
    return [
        (fast, slow)
        for fast, slow in pairs
        if fast
        and slow
        and (fast.identity.version != slow.identity.version or (same_arch and fast.sha256 != slow.sha256))
    ]


def _aligned(gap: Gap, dimension: tuple[int, int] | None, has_library: bool) -> Remedy:
    """Sets a param that equals the unaligned size to the fast side's value, or rounds it up if both sides have it."""
    if dimension is None:
        return Remedy()
    fast, slow = (side.settings.get("params", {}) for side in (gap.fast, gap.slow))
    odd = [key for key, value in slow.items() if value == dimension[0]]
    params = {key: fast[key] for key in odd if fast.get(key, dimension[0]) != dimension[0]}
    params = params or dict.fromkeys([] if has_library else odd, -(-dimension[0] // 64) * 64)
    return Remedy({"params": params} if params else {})


def _major_version(library: Library) -> list[str]:
    return file_name(library.path).partition(".so")[2].split(".")[1:2]


def _same_libraries(gap: Gap, libraries: list[tuple[Library, Library]]) -> Remedy:
    if not libraries:
        return Remedy()
    fast, slow = libraries[0]
    if swaps := same_swaps(gap):
        return swaps
    is_own_wheel = slow.package.startswith("nvidia") and fast.package == slow.package
    if is_own_wheel and (package := same_package(gap, slow.package)).settings:
        return package
    remedy = Remedy()
    for wanted, had in libraries:
        if _major_version(wanted) != _major_version(had):
            return Remedy(
                advice=f"build torch against {title(wanted.identity)}: another major release cannot be swapped in"
            )
        is_at_hand = gap.fast.evidence.cell.host == gap.slow.evidence.cell.host
        on_host = Remedy({"replace_libraries": {file_name(had.path): f"host:{wanted.path}"}} if is_at_hand else {})
        remedy += library_of(gap.fast, wanted, had) or on_host
    pattern = f"{library_name(slow.path)}.so*"
    return remedy or Remedy(
        advice=f"put {title(fast.identity)} on {gap.slow.evidence.cell.host}, and try it in a variant with "
        f'replace_libraries."{pattern}" = "host:PATH"'
    )
