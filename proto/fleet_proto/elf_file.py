"""The sections, dynamic symbols and loader's tags of an ELF file of any architecture.

It reads and never maps: a mapped file that someone truncates would kill the agent with SIGBUS.
"""

from __future__ import annotations

import itertools
import os
import struct
import zlib
from typing import Iterator, NamedTuple

_LOADED, _DYNAMIC = 1, 2
_STRING_TABLE, _STRING_TABLE_SIZE = 5, 10
_NO_BITS, _DYNAMIC_SYMBOLS, _VERSION_DEFINITIONS = 8, 11, 0x6FFFFFFD
_COMPRESSED, _ZLIB = 0x800, 1
_ABSOLUTE = 0xFFF1


class BadFile(Exception):
    pass


class Section(NamedTuple):
    name_offset: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


class ElfFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        start = os.pread(descriptor, 6, 0)
        if not start.startswith(b"\x7fELF"):
            raise BadFile("not an ELF file" if start else "truncated")
        self._wide = start[4:5] == b"\2"
        self.order = ">" if start[5:6] == b"\2" else "<"
        header = self._unpack("16xHH12xQQ6xHHHHH" if self._wide else "16xHH8xII6xHHHHH", 0)
        self.kind, self.machine = header[:2]
        segments, sections, segment_size, segment_count, section_size, section_count, names = header[2:]
        layout = "I4xQQ8xQ" if self._wide else "III4xI"
        self._segments = [_Segment(*self._unpack(layout, segments + n * segment_size)) for n in range(segment_count)]
        if any(part.kind == _LOADED and part.offset + part.size > self._size for part in self._segments):
            raise BadFile("truncated")
        layout = "IIQQQQI" if self._wide else "IIIIIII"
        self._all = [Section(*self._unpack(layout, sections + index * section_size)) for index in range(section_count)]
        table = self.content(self._all[names]) if self._all else b""
        self.sections = {_string(table, each.name_offset).decode("latin-1"): each for each in self._all}

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise BadFile("truncated")
        return os.pread(self._descriptor, size, offset)

    def content(self, section: Section | None, most: int = 1 << 27) -> bytes:
        if section is None or section.kind == _NO_BITS:
            return b""
        data = self.read(section.offset, min(section.size, most))
        if not section.flags & _COMPRESSED:
            return data
        if self._unpack("I", section.offset) != (_ZLIB,):
            return b""
        try:
            return zlib.decompressobj().decompress(data[24 if self._wide else 12 :], most)
        except zlib.error:
            return b""

    def dynamic_tags(self) -> list[tuple[int, int]]:
        """From the segments, as the loader takes them: a stripped file may have no sections."""
        layout = self.order + ("QQ" if self._wide else "II")
        table = b"".join(self.read(part.offset, part.size) for part in self._segments if part.kind == _DYNAMIC)
        return list(itertools.takewhile(lambda tag: tag[0], struct.iter_unpack(layout, table)))

    def dynamic_text(self, place: int) -> str:
        """The name that a tag's value stands for."""
        tags = dict(self.dynamic_tags())
        for part in self._segments:
            within = tags[_STRING_TABLE] - part.address
            if part.kind == _LOADED and 0 <= within < part.size:
                size = min(tags[_STRING_TABLE_SIZE] - place, 1 << 16)
                return os.fsdecode(_string(self.read(part.offset + within + place, size), 0))
        raise BadFile("truncated")

    def symbols(self) -> tuple[set[bytes], set[bytes]]:
        """The names that it defines for others, and those that it takes from them."""
        defined: set[bytes] = set()
        imported: set[bytes] = set()
        for table, names in self._tables(_DYNAMIC_SYMBOLS):
            for name, section in struct.iter_unpack(self.order + ("I2xH16x" if self._wide else "I10xH"), table):
                if name and section != _ABSOLUTE:
                    (defined if section else imported).add(_string(names, name))
        return defined, imported

    def symbol_versions(self) -> Iterator[bytes]:
        """Those that it defines, such as GOMP_5.1."""
        for table, names in self._tables(_VERSION_DEFINITIONS):
            offset, step = 0, 1
            while step:
                flags, first, step = struct.unpack_from(self.order + "2xH8xII", table, offset)
                if not flags & 1:  # That one is the soname.
                    yield _string(names, struct.unpack_from(self.order + "I", table, offset + first)[0])
                offset += step

    def _tables(self, kind: int) -> Iterator[tuple[bytes, bytes]]:
        for section in self._all:
            if section.kind == kind:
                yield self.content(section), self.content(self._all[section.link])

    def _unpack(self, layout: str, offset: int) -> tuple[int, ...]:
        layout = self.order + layout
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))


def _string(table: bytes, offset: int) -> bytes:
    return table[offset : table.index(b"\0", offset)]
