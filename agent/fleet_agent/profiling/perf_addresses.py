"""From the addresses in perf's call chains to offsets in files.

perf 6.1 prints the offset itself, and 6.12 the address in the process. Distributions patch their perf, so the
recording is asked which it is, and not the version.
"""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple

_MMAP = re.compile(r"PERF_RECORD_MMAP2? (-?\d+)/-?\d+: \[(\w+)\((\w+)\) @ (\w+)[^\]]*\]: \S+ (.*)")


class Place(NamedTuple):
    pid: int
    library: str
    # As perf printed it.
    address: int


class _Mapping(NamedTuple):
    pid: int
    addresses: range
    offsets: range


class Mappings:
    def __init__(self) -> None:
        self._of_library: dict[str, list[_Mapping]] = {}

    def add(self, line: str) -> bool:
        """False for a line of perf's that tells of no mapping."""
        found = _MMAP.search(line)
        if found:
            start, size, offset = (int(number, 16) for number in found.group(2, 3, 4))
            mapping = _Mapping(int(found[1]), range(start, start + size), range(offset, offset + size))
            self._of_library.setdefault(found[5], []).append(mapping)
        return bool(found)

    def offsets(self, places: Iterable[Place]) -> dict[Place, int]:
        """A place whose offset cannot be told is left out."""
        translated = {place: self._translate(place) for place in places}
        # In an executable with a fixed address, one number can be both, so a single place does not always tell.
        if any(offsets and not self._could_be_offset(place) for place, offsets in translated.items()):
            return {place: offsets.pop() for place, offsets in translated.items() if len(offsets) == 1}
        return {place: place.address for place in translated}

    def _could_be_offset(self, place: Place) -> bool:
        return any(place.address in mapping.offsets for mapping in self._of_library[place.library])

    def _translate(self, place: Place) -> set[int]:
        """A forked process has its parent's mappings, and no events of its own for them."""
        around = [each for each in self._of_library.get(place.library, ()) if place.address in each.addresses]
        own = [each for each in around if each.pid == place.pid]
        return {each.offsets[place.address - each.addresses.start] for each in own or around}
