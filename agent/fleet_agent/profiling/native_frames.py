"""Finds the library of a native frame. Where py-spy has debugging information, it gives only the source file."""

from __future__ import annotations

import mmap
import os
from typing import Iterable

from fleet_agent.probe.messages import Frame
from fleet_agent.profiling.stacks import VDSO
from fleet_agent.profiling.symbols import short_symbol
from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import NativeFrame

# Searching a larger file would take too long.
_MOST_BYTES = 200 << 20


class NativeFrames:
    def __init__(self, libraries: Iterable[str]) -> None:
        """`libraries` are the paths of all that the sampled processes had loaded."""
        self._libraries = sorted(libraries)
        self._with_lines: list[str] | None = None
        self._of_source: dict[str, list[str]] = {}

    def describe(self, frame: Frame, depth: int, callers_library: str) -> NativeFrame:
        file, symbol, line = frame
        name, found = os.path.basename(file), NativeFrame(depth=depth, symbol=as_text(short_symbol(symbol)))
        if ".so" in name or name == VDSO:
            found.library = as_text(file)
            return found
        # Several libraries may have a source of one name, or share a header. A call mostly stays in its library.
        holders = self._holders(name)
        found.library = as_text(callers_library if callers_library in holders else "".join(holders[:1]))
        found.file, found.line = as_text(name), line
        return found

    def _holders(self, source: str) -> list[str]:
        if self._with_lines is None:
            # The names of the sections are near the end of a file.
            self._with_lines = [path for path in self._libraries if _contains(path, b".debug_line\0", 1 << 16)]
        if source not in self._of_source:
            # Cython's frames are named after the .pyx file, of which the library knows only the stem.
            stem, extension = os.path.splitext(source)
            wanted = os.fsencode(f"{stem}." if extension.startswith(".p") else f"{source}\0")
            self._of_source[source] = [path for path in self._with_lines if _contains(path, wanted)]
        return self._of_source[source]


def _contains(path: str, wanted: bytes, last_bytes: int = 0) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = max(0, len(data) - last_bytes) if last_bytes else 0
            return len(data) - start <= _MOST_BYTES and data.rfind(wanted, start) >= 0
    except (OSError, ValueError):
        return False
