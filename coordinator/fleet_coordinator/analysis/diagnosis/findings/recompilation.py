"""A compiler keeps running in calls that should be warm."""

import re

from fleet_coordinator.analysis.diagnosis.findings import describe
from fleet_coordinator.analysis.diagnosis.findings.changed_code import remedy_for, suspect_package
from fleet_coordinator.analysis.diagnosis.findings.finding import Finding
from fleet_coordinator.analysis.diagnosis.findings.remedy import same_variables
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.facts.compilers import KNOWN, compiler_of
from fleet_coordinator.analysis.hotspots.native import NativeTime
from fleet_coordinator.wording import units

_CACHING = r"CACHE_(SIZE|LIMIT)|RECOMPILE|DISABLE_CACHES?|PRIMITIVE_CACHE|LRU_CACHE|ALWAYS_COMPILE"


def find(gap: Gap) -> Finding | None:
    # A program without a window starts cold in every execution, so its compiling is no sign of a lost cache.
    if not (gap.slow.evidence.kind.times_calls or gap.slow.recipe.HasField("window")):
        return None
    compilers = {f: compiler_of(f.file, f.name, f.package) for stack in gap.python.slow.seconds for f in stack}

    def share_of(compiler: str) -> float:
        return gap.python.share(lambda function: compilers.get(function) == compiler)

    shares = {name: share_of(name) for name in set(compilers.values()) - {""}}
    if not shares:
        return _find_in_onednn(gap)
    # Of compilers whose shares agree to a tenth, prefer a known one to one that was guessed from a function's name.
    name = max(sorted(shares), key=lambda name: (round(shares[name], 1), name in KNOWN))
    evidence = [describe.cost(gap, "compiling", *gap.python.seconds(lambda f: compilers.get(f) == name), shares[name])]
    entries = [next((f for f in stack if compilers[f] == name), None) for stack in gap.python.slow.seconds]
    entry = max(filter(None, entries), key=entries.count)
    if gap.python.slow.calls and gap.python.fast.calls:
        calls = (units.count(stacks.calls.get(entry, 0)) for stacks in (gap.python.fast, gap.python.slow))
        evidence.append(describe.contrast(gap, f"calls of {entry}", *calls))
    variables = gap.changed_variables(_CACHING)
    advice = "compile once outside the call, and keep the shapes, types and static arguments the same"
    return Finding(
        "recompilation",
        f"{name} keeps compiling in the warm calls of {gap.slow.name}",
        [*evidence, *describe.variable_contrasts(gap, variables)],
        same_variables(gap, variables) or remedy_for(gap, suspect_package(gap), advice),
        shares[name],
    )


def _find_in_onednn(gap: Gap) -> Finding | None:
    """Returns the finding that oneDNN keeps generating kernels, as it does whenever its cache lacks one."""
    share, variables = gap.native.share(_is_generating), gap.changed_variables(_CACHING)
    cost = describe.cost(gap, "generating code", *gap.native.seconds(_is_generating), share)
    advice = "use fewer shapes, or raise ONEDNN_PRIMITIVE_CACHE_CAPACITY"
    return Finding(
        "recompilation",
        f"oneDNN keeps generating kernels in the warm calls of {gap.slow.name}",
        [cost, *describe.variable_contrasts(gap, variables)],
        same_variables(gap, variables) or remedy_for(gap, "", advice),
        share,
    )


def _is_generating(time: NativeTime) -> bool:
    return bool(re.search(r"Xbyak|jit_generator|::generate$|create_kernel", time.symbol))
