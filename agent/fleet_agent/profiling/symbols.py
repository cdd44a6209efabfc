"""Shortens native symbols to a length that can be stored and read."""

from __future__ import annotations

import functools
import re

_LONGEST = 160
_CLONE = re.compile(r"(\.(isra|constprop|part|cold|lto_priv|llvm|localalias|_omp_fn)(\.\d+)*)+$| \[clone .*|@.*")
_OPERATOR = re.compile(r"operator ?(\(\)|<<=?|>>=?|<=>|[<>]=?|->)")
_ARGUMENTS = re.compile(r"\([^()]*\)( const)?|(::)?\{lambda#\d+\}(::operator_)?")
_INNERMOST_TEMPLATE = re.compile(r"<[^<>]*>")


@functools.lru_cache(maxsize=4096)
def short_symbol(symbol: str) -> str:
    """Drops the arguments and the compiler's suffixes. Template arguments, which name the dtype, stay if they fit."""
    name = _CLONE.sub("", symbol).replace("(anonymous namespace)::", "")
    operator = _OPERATOR.search(name[-40:])
    name = _OPERATOR.sub("operator_", name)
    removed = 1
    while removed:
        name, removed = _ARGUMENTS.subn("", name)
    while len(name) > _LONGEST and _INNERMOST_TEMPLATE.search(name):
        # The deepest level goes first, so that torch's wrappers still show the kernel that they hold.
        depth, deepest, levels = 0, 0, []
        for character in name:
            depth += character == "<"
            levels.append(depth)
            deepest = max(deepest, depth)
            depth -= character == ">"
        if deepest <= 1:
            break
        name = "".join(character for character, level in zip(name, levels) if level < deepest)
    name = name.replace("operator_", operator[0]) if operator else name
    name = re.sub(r"\s+(?=[>,])", "", name).strip()
    return name if len(name) <= _LONGEST else name[: _LONGEST - 1] + "…"
