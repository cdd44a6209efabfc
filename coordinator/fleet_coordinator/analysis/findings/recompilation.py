"""A compiler keeps running in calls that should be warm."""

import re

from fleet_coordinator.analysis import units
from fleet_coordinator.analysis.findings import finding as words
from fleet_coordinator.analysis.findings.changed_code import remedy_for, suspect_package
from fleet_coordinator.analysis.findings.finding import Finding
from fleet_coordinator.analysis.findings.remedy import same_variables
from fleet_coordinator.analysis.gap import Gap
from fleet_coordinator.analysis.hotspots.stacks import Function

# Modules that run only to compile, and none through which compiled code is then called.
_COMPILERS = {
    "torch.compile": r"torch/_dynamo/(convert_frame|symbolic_convert|output_graph)\.py"
    r"|torch/_inductor/(graph|scheduler|codegen/.*)\.py",
    "TorchScript": r"torch/jit/(frontend|_recursive)\.py|torch/jit/_trace\.py:trace",
    "Numba": r"numba/core/(compiler\w*|typeinfer|lowering|codegen)\.py|numba/core/dispatcher\.py:compile",
    "JAX": r"jax/_src/(compiler|interpreters/mlir)\.py|jax/_src/interpreters/partial_eval\.py:trace_to_jaxpr",
    "tf.function": r"tensorflow/python/framework/func_graph\.py",
    "Triton": r"triton/compiler/.*:compile|triton/runtime/autotuner\.py:_bench",
    "Python's `re`": r"(re/_compiler|sre_compile)\.py",
}
_PATTERNS = {name: re.compile(pattern) for name, pattern in _COMPILERS.items()}
# Template engines, query builders and expression evaluators name their compilers plainly enough.
_BY_NAME = re.compile(r"_*(re)?compile(_(expr\w*|source|template|fn|func\w*|w_cache))?")
_CACHING = r"CACHE_(SIZE|LIMIT)|RECOMPILE|DISABLE_CACHES?|PRIMITIVE_CACHE|LRU_CACHE|ALWAYS_COMPILE"


def _compiler(function: Function) -> str:
    named = next(
        (name for name, pattern in _PATTERNS.items() if pattern.match(f"{function.file}:{function.bare_name}")), ""
    )
    return named or (
        function.package if function.package != "python" and _BY_NAME.fullmatch(function.bare_name) else ""
    )


def find(gap: Gap) -> Finding | None:
    compilers = {function: _compiler(function) for stack in gap.python.slow.seconds for function in stack}
    shares = {
        name: gap.python.share(lambda function, name=name: compilers.get(function) == name)  # type: ignore[misc]
        for name in set(compilers.values()) - {""}
    }
    if not shares:
        return _primitives(gap)
    name = max(sorted(shares), key=lambda name: (round(shares[name], 1), name in _COMPILERS))
    evidence = [words.cost(gap, "compiling", *gap.python.seconds(lambda f: compilers.get(f) == name), shares[name])]
    entries = [next((f for f in stack if compilers[f] == name), None) for stack in gap.python.slow.seconds]
    entry = max(filter(None, entries), key=entries.count)
    if gap.python.slow.calls and gap.python.fast.calls:
        calls = (units.count(stacks.calls.get(entry, 0)) for stacks in (gap.python.fast, gap.python.slow))
        evidence.append(words.contrast(gap, f"calls of {entry}", *calls))
    variables = gap.changed_variables(_CACHING)
    advice = "compile once outside the call, and keep the shapes, types and static arguments the same"
    return Finding(
        "recompilation",
        f"{name} keeps compiling in the warm calls of {gap.slow.name}",
        [*evidence, *words.variable_contrasts(gap, variables)],
        same_variables(gap, variables) or remedy_for(gap, suspect_package(gap), advice),
        shares[name],
    )


def _primitives(gap: Gap) -> Finding | None:
    """oneDNN generates each kernel's machine code when its cache lacks it."""
    generating = re.compile(r"Xbyak|jit_generator|::generate$|create_kernel")
    share = gap.native.share(lambda time: generating.search(time.symbol))
    variables = gap.changed_variables(_CACHING)
    return Finding(
        "recompilation",
        f"oneDNN keeps generating kernels in the warm calls of {gap.slow.name}",
        [
            words.cost(gap, "generating code", *gap.native.seconds(lambda time: generating.search(time.symbol)), share),
            *words.variable_contrasts(gap, variables),
        ],
        same_variables(gap, variables)
        or remedy_for(gap, "", "use fewer shapes, or raise ONEDNN_PRIMITIVE_CACHE_CAPACITY"),
        share,
    )
