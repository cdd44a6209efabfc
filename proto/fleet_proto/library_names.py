"""The names of shared libraries, and the patterns by which people refer to them."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

# auditwheel adds one to each library that it bundles, and another each time that it is bundled again.
_HASH = re.compile(r"(-[0-9a-f]{8})+(?=\.)")
_SUFFIX = re.compile(r"\.so(?=\.\d|$)")


def is_library(name: str) -> bool:
    return bool(_SUFFIX.search(name))


def is_hashed(name: str) -> bool:
    return bool(_HASH.search(name))


def stem(name: str) -> str:
    """`libgomp` for libgomp-a34b3233.so.1.0.0."""
    return _SUFFIX.split(_HASH.split(name)[0])[0]


def matches(pattern: str, name: str) -> bool:
    """Shell-style. A pattern may leave out a wheel's hash, the end of the version, or all from the hash or `.so` on."""
    forms = {name, stem(name)}
    for whole in (name, _HASH.sub("", name)):
        parts = whole.split(".")
        forms.update(filter(is_library, (".".join(parts[:count]) for count in range(2, len(parts) + 1))))
    return pattern == name or any(fnmatchcase(form, pattern) for form in forms)


def narrowed(pattern: str, names: list[str]) -> list[str]:
    """Of the names that match, those that are meant: `libcublas*` is not libcublasLt where there is a libcublas."""
    exact = [name for name in names if name == pattern]
    return exact or [name for name in names if stem(name) == pattern.rstrip("*")] or names
