"""The names of shared libraries, and the patterns by which people refer to them."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

# auditwheel adds a hash to the name of each library that it bundles, and another if the library is bundled again.
_HASH = re.compile(r"(-[0-9a-f]{8})+(?=\.)")
_SUFFIX = re.compile(r"\.so(?=\.\d|$)")


def is_library(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def is_hashed(name: str) -> bool:
    return bool(_HASH.search(name))


def stem(name: str) -> str:
    """Returns a name without its hash and suffix: `libgomp` for libgomp-a34b3233.so.1.0.0."""
    return _SUFFIX.split(_HASH.split(name)[0])[0]


def matches(pattern: str, name: str) -> bool:
    """Matches a shell pattern, which may omit the name's hash, the end of its version, or all but its stem."""
    forms = {name, stem(name)}
    for whole in (name, _HASH.sub("", name)):
        parts = whole.split(".")
        forms.update(filter(is_library, (".".join(parts[:count]) for count in range(2, len(parts) + 1))))
    return pattern == name or any(fnmatchcase(form, pattern) for form in forms)


def narrowed(pattern: str, names: list[str]) -> list[str]:
    """Keeps the best of the matching `names`. If libcublas is among them, `libcublas*` does not mean libcublasLt."""
    exact = [name for name in names if name == pattern]
    return exact or [name for name in names if stem(name) == pattern.rstrip("*")] or names
