"""The vector instruction sets that symbols, kernels and features are named after."""

import re

# A title, a rank and a pattern. Within one architecture, a higher rank is a wider or newer set. The first match wins.
_SETS = (
    ("AMX", 7, "amx"),
    ("AVX-512", 6, "avx_?512|avx10|x86_v4|zmm|skx|skylakex|cooperlake|sapphirerapids"),
    ("AVX2", 5, "avx2|x86_v3|ymm|fma3|haswell|zen"),
    ("AVX", 4, "avx|sandybridge"),
    ("SSE4", 3, "sse4|x86_v2|nehalem|mc3"),
    ("SSE", 2, "s?sse[23]?|prescott|katmai|core2"),
    ("SVE", 6, "sve"),
    ("NEON", 2, "neon|asimd"),
    ("baseline", 1, "default|baseline|def|ref|generic|scalar"),
)
_PATTERNS = [(name, rank, re.compile(f"(?<![a-z])(?:{words})(?![a-z])", re.I)) for name, rank, words in _SETS]
_ANY = re.compile(f"(?<![a-z])(?:{'|'.join(words for _, _, words in _SETS)})(?![a-z])\\w*?(?=$|\\W|_[a-z])", re.I)


def instruction_set(name: str) -> tuple[int, str]:
    """Returns the rank and title of the instruction set that a name mentions, or (0, "") if it mentions none."""
    return next(((rank, title) for title, rank, pattern in _PATTERNS if pattern.search(name)), (0, ""))


def without_instruction_set(symbol: str) -> str:
    """Strips the instruction set from a symbol, so that a function's AVX2 and SSE builds get the same name."""
    return re.sub(r"[\W_]+", " ", _ANY.sub("", symbol.partition("<")[0])).strip().lower()
