"""Reads the names by which the dynamic loader knows a shared library and its dependencies."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Linkage(NamedTuple):
    soname: str = ""
    needed: tuple[str, ...] = ()


def read_linkage(path: Path | str) -> Linkage:
    """Returns an empty Linkage for a file that cannot be read as a library."""
    # Imported late, since pyelftools would add 0.1 s to the agent's start.
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as file:
            segments = ELFFile(file).iter_segments()
            tags = [tag for each in segments if isinstance(each, DynamicSegment) for tag in each.iter_tags()]
    except Exception:  # On a damaged file, pyelftools raises errors of many types.
        return Linkage()

    def names(kind: str) -> tuple[str, ...]:
        return tuple(getattr(tag, kind) for tag in tags if tag["d_tag"] == f"DT_{kind.upper()}")

    return Linkage(soname=next(iter(names("soname")), ""), needed=names("needed"))
