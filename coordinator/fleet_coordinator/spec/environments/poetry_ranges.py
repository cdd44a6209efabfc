"""Translates Poetry's ranges of versions, such as `^3.9` and `~1.2 || 2.*`, into PEP 440's."""

import contextlib
import re

from packaging.specifiers import SpecifierSet


def _clause(sign: str, version: str) -> str:
    if sign not in ("^", "~"):
        # Old metadata has `>=3.6.*`, which PEP 440 forbids.
        return (
            f"=={version}" if sign in ("", "=") else sign + (version if sign in ("==", "!=") else version.rstrip(".*"))
        )
    numbers = [int(part) for part in re.findall(r"(?:^|\.)(\d{1,18})", version)[:3]]
    last = len(numbers) - 1
    kept = min(1, last) if sign == "~" else next((index for index, number in enumerate(numbers) if number), last)
    return f">={version.rstrip('.*')},<{'.'.join(map(str, (*numbers[:kept], numbers[kept] + 1)))}"


def alternatives(text: str) -> list[str]:
    """Returns a specifier for each side of `||`. An empty one allows every version."""
    clauses = (re.findall(r"(\^|~=?|[<>!=]=?|)\s*(\d[\w.*+!]*)", part) for part in re.split(r"\|\|?", text))
    return [",".join(_clause(*each) for each in found) for found in clauses]


def allows(text: str, version: str) -> bool:
    """A range or a version that cannot be read rules nothing out, since Poetry has already accepted it."""
    with contextlib.suppress(ValueError):
        return any(SpecifierSet(each).contains(version, prereleases=True) for each in alternatives(text))
    return True
