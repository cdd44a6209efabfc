"""Converts the addresses in perf's call chains to offsets in files.

perf 6.1 prints the offset itself, and 6.12 the address in the process. Distributions patch their perf, so the
format is detected from the recording, and not from the version.
"""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple

_MMAP = re.compile(r"PERF_RECORD_MMAP2? (-?\d+)/-?\d+: \[(\w+)\((\w+)\) @ (\w+)[^\]]*\]: \S+ (.*)")


class Location(NamedTuple):
    pid: int
    library: str
    # The number that perf printed: an address in the process, or an offset in the file.
    address: int


class _Mapping(NamedTuple):
    pid: int
    addresses: range
    offsets: range


class Mappings:
    def __init__(self) -> None:
        self._of_library: dict[str, list[_Mapping]] = {}

    def add(self, line: str) -> bool:
        """Records the mapping that a line of perf's output describes. Returns False for any other line."""
        found = _MMAP.search(line)
        if found:
            start, size, offset = (int(number, 16) for number in found.group(2, 3, 4))
            mapping = _Mapping(int(found[1]), range(start, start + size), range(offset, offset + size))
            self._of_library.setdefault(found[5], []).append(mapping)
        return bool(found)

    def offsets(self, locations: Iterable[Location]) -> dict[Location, int]:
        """Returns each location's offset in its file, leaving out the locations that are ambiguous."""
        translated = {location: self._translate(location) for location in locations}
        # In an executable with a fixed address, a number can be both an offset and an address, so look at all.
        if any(offsets and not self._could_be_offset(location) for location, offsets in translated.items()):
            return {location: offsets.pop() for location, offsets in translated.items() if len(offsets) == 1}
        return {location: location.address for location in translated}

    def _could_be_offset(self, location: Location) -> bool:
        return any(location.address in mapping.offsets for mapping in self._of_library[location.library])

    def _translate(self, location: Location) -> set[int]:
        """Returns the possible offsets. A forked process has no mmap events, so other processes' mappings are tried."""
        around = [each for each in self._of_library.get(location.library, ()) if location.address in each.addresses]
        own = [each for each in around if each.pid == location.pid]
        return {each.offsets[location.address - each.addresses.start] for each in own or around}
