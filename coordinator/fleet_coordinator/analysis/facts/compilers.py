"""Tells a Python function that runs only to compile."""

import re

# Modules that run only to compile, and none through which compiled code is then called.
KNOWN = {
    "torch.compile": r"torch/_dynamo/(convert_frame|symbolic_convert|output_graph)\.py"
    r"|torch/_inductor/(graph|scheduler|codegen/.*)\.py",
    "TorchScript": r"torch/jit/(frontend|_recursive)\.py|torch/jit/_trace\.py:trace",
    "torch's extension builder": r"torch/utils/cpp_extension\.py",
    "Numba": r"numba/core/(compiler\w*|typeinfer|lowering|codegen)\.py|numba/core/dispatcher\.py:compile",
    "JAX": r"jax/_src/(compiler|interpreters/mlir)\.py|jax/_src/interpreters/partial_eval\.py:trace_to_jaxpr",
    "tf.function": r"tensorflow/python/framework/func_graph\.py",
    "Triton": r"triton/compiler/.*:compile|triton/runtime/autotuner\.py:_bench",
    "a native compiler": r"<child process>:(\S+-)?(cc|c\+\+|gcc|g\+\+|cc1\w*|clang\S*|gfortran|f951|nvcc|cicc"
    r"|ptxas|hipcc|rustc|as|ld\S*|collect2|ninja)(-\d+)?$",
    "CuPy": r"cupy/cuda/compiler\.py",
    "Cython": r"Cython/(Build|Compiler)/",
    "cffi": r"cffi/(recompiler|verifier|ffiplatform)\.py",
    "Python's `re`": r"(re/_compiler|sre_compile)\.py",
}
_PATTERNS = {name: re.compile(pattern) for name, pattern in KNOWN.items()}
# Template engines, query builders and expression evaluators name their compilers plainly enough.
_BY_NAME = re.compile(r"_*(re)?compile(_(expr\w*|source|template|fn|func\w*|w_cache))?")


def compiler_of(file: str, name: str, package: str) -> str:
    """The compiler's name, or its package's; empty for any other function. The user's own are never compilers."""
    bare_name = name if file == "<child process>" else name.rpartition(".")[2]
    known = next((compiler for compiler, pattern in _PATTERNS.items() if pattern.match(f"{file}:{bare_name}")), "")
    return known or (package if package != "python" and _BY_NAME.fullmatch(bare_name) else "")
