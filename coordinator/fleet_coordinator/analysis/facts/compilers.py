"""Recognises the Python functions that belong to a compiler."""

import re

# Patterns for FILE:FUNCTION. They match only code that compiles, and not the wrappers that call the compiled result.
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
# Template engines, query builders and expression evaluators mostly call such a function `compile` or the like.
_BY_NAME = re.compile(r"_*(re)?compile(_(expr\w*|source|template|fn|func\w*|w_cache))?")


def compiler_of(file: str, name: str, package: str) -> str:
    """Returns the name of the compiler that a function belongs to, or "" if it belongs to none.

    A function that is only named like a compiler gives its package's name, which is empty for the user's own code.
    """
    bare_name = name if file == "<child process>" else name.rpartition(".")[2]
    known = next((compiler for compiler, pattern in _PATTERNS.items() if pattern.match(f"{file}:{bare_name}")), "")
    return known or (package if package != "python" and _BY_NAME.fullmatch(bare_name) else "")
