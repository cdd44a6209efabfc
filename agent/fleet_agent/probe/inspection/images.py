"""Reads a process's ELF libraries from its memory, which works even if their files have changed or vanished.

Memory is read through /proc/self/mem, where a bad address is an error and not a crash.
"""

import bisect
import os
import struct
from typing import Dict, Iterator, List, NamedTuple, Pattern, Tuple

_LOADED, _DYNAMIC = 1, 2
_PLT_BYTES, _STRINGS, _SYMBOLS, _RELOCATIONS, _RELOCATION_BYTES, _STRING_BYTES, _PLT = 2, 5, 6, 7, 8, 10, 23
_RELATIVE_COUNT = 0x6FFFFFF9
# The relocation types GLOB_DAT and JUMP_SLOT, by ELF machine: x86_64 and aarch64.
_SLOT_KINDS = {62: (6, 7), 183: (1025, 1026)}
_ENTRY_BYTES = 24


class Mappings:
    def __init__(self, process: str = "self") -> None:
        self._ranges: List[Tuple[int, int, str]] = []
        # The address of the ELF header of each file that has executable code.
        self.headers: Dict[str, int] = {}
        starts: Dict[str, int] = {}
        with open("/proc/{}/maps".format(process), "rb") as file:
            for fields in (line.rstrip(b"\n").split(None, 5) for line in file):
                if len(fields) < 6 or not fields[5].startswith(b"/"):
                    continue
                start, end = (int(address, 16) for address in fields[0].split(b"-"))
                path = os.fsdecode(fields[5])
                self._ranges.append((start, end, path))
                if not int(fields[2], 16):
                    starts[path] = start
                if b"x" in fields[1] and path in starts:
                    self.headers.setdefault(path, starts[path])

    def file_at(self, address: int) -> str:
        place = bisect.bisect(self._ranges, (address + 1,)) - 1
        return self._ranges[place][2] if place >= 0 and address < self._ranges[place][1] else ""


class Slot(NamedTuple):
    """An entry of a global offset table: `target` is the address at which calls to `symbol` arrive."""

    symbol: str
    target: int
    # The symbol's address in the image's own symbol table, or 0, and whether the image has the symbol's code.
    own_address: int
    defined: bool


class Image:
    def __init__(self, memory: int, header: int) -> None:
        self._memory = memory
        self._header = header
        self._bias = 0
        self._tags: Dict[int, int] = {}

    def slots(self, wanted: Pattern[bytes]) -> Iterator[Slot]:
        """Yields the entries of the global offset table whose symbols match `wanted`."""
        if self._read(self._header, 4) != b"\x7fELF":
            return
        machine, table, count = struct.unpack("<18xH12xQ16xH", self._read(self._header, 58))
        if machine not in _SLOT_KINDS:
            raise NotImplementedError("only x86_64 and aarch64 are understood")
        self._read_tags(self._read(self._header + table, 56 * count))
        kinds = _SLOT_KINDS[machine]
        relocations = struct.iter_unpack("<QII8x", self._relocations())
        slots = [(place, index) for place, kind, index in relocations if kind in kinds]
        if not slots:
            return
        symbols = self._read(self._address(_SYMBOLS), _ENTRY_BYTES * (max(index for _, index in slots) + 1))
        names = memoryview(symbols).cast("I")[::6]
        strings = self._read(self._address(_STRINGS), self._tags[_STRING_BYTES])
        for place, index in slots:
            name = wanted.match(strings, names[index])
            if name:
                section, value = struct.unpack_from("<6xHQ", symbols, _ENTRY_BYTES * index)
                (target,) = struct.unpack("<Q", self._read(self._bias + place, 8))
                yield Slot(name.group().decode(), target, value and self._bias + value, bool(section))

    def _read_tags(self, table: bytes) -> None:
        segments = list(struct.iter_unpack("<I4xQQ16xQ8x", table))
        first = next((address - offset for kind, offset, address, _ in segments if kind == _LOADED), 0)
        self._bias = self._header - first
        for kind, _, address, size in segments:
            if kind == _DYNAMIC:
                for tag, value in struct.iter_unpack("<qQ", self._read(self._bias + address, size - size % 16)):
                    if not tag:
                        break
                    self._tags[tag] = value

    def _relocations(self) -> bytes:
        found = b""
        if _RELOCATIONS in self._tags:
            # Skip the relative relocations, which come first, name no symbol, and are the great majority.
            skipped = _ENTRY_BYTES * self._tags.get(_RELATIVE_COUNT, 0)
            found += self._read(self._address(_RELOCATIONS) + skipped, self._tags[_RELOCATION_BYTES] - skipped)
        if _PLT in self._tags:
            found += self._read(self._address(_PLT), self._tags[_PLT_BYTES])
        return found

    def _address(self, tag: int) -> int:
        """Returns a dynamic tag's absolute address. glibc's loader has already made it absolute, and musl's has not."""
        value = self._tags[tag]
        return value if value >= self._header else value + self._bias

    def _read(self, address: int, size: int) -> bytes:
        data = os.pread(self._memory, size, address)
        if len(data) < size:
            raise OSError("part of it is no longer in memory")
        return data
