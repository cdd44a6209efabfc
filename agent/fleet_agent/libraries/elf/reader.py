"""Reads the sections and dynamic symbols of an ELF file of any architecture, on top of pyelftools.

The file is read and never mapped: if a mapped file were truncated, the agent would die of SIGBUS.
"""

from __future__ import annotations

import itertools
import os
import struct
import zlib
from typing import BinaryIO, Iterator

from elftools.elf.constants import SH_FLAGS, SHN_INDICES
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection

# A damaged file may claim billions of versions.
_MAX_VERSIONS = 1000
# Searching all the names in an unstripped libtorch_cpu.so, 58 MB, would double the time that identifying it takes.
_MAX_NAMES_BYTES = 16 << 20


class BadFile(Exception):
    """Its message becomes the Library's `problem`."""


class ElfFile:
    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = file.fileno()
        self._size = os.fstat(self._descriptor).st_size
        if self._size and file.read(4) != b"\x7fELF":
            raise BadFile("not an ELF file")
        self.read(0, 64)  # The header must be complete.
        self._elf = ELFFile(file)
        if any(each["p_offset"] + each["p_filesz"] > self._size for each in self._elf.iter_segments("PT_LOAD")):
            raise BadFile("truncated")
        self.machine: str = self._elf["e_machine"]
        self.byte_order = "<" if self._elf.little_endian else ">"
        self.sections = {section.name: section for section in self._elf.iter_sections()}
        self._tables: dict[str, bytes] = {}

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise BadFile("truncated")
        return os.pread(self._descriptor, size, offset)

    def content(self, name: str, limit: int = 1 << 27) -> bytes:
        """Returns up to `limit` bytes of a section, or none if it is absent. pyelftools would load all of it."""
        section = self.sections.get(name)
        if section is None or section["sh_type"] == "SHT_NOBITS":
            return b""
        data = self.read(section["sh_offset"], min(section["sh_size"], limit))
        if not section.compressed:
            return data
        try:
            return zlib.decompressobj().decompress(data[self._elf.structs.Elf_Chdr.sizeof() :], limit)
        except zlib.error:  # The section is damaged, or compressed with zstd.
            return b""

    def symbols(self) -> tuple[set[bytes], set[bytes]]:
        """Returns the names of the dynamic symbols that the file defines, and of those that it imports.

        pyelftools is too slow here: it takes 2.6 s of CPU for libtorch_cpu.so's 74,000 symbols, and this loop 0.07 s.
        """
        defined: set[bytes] = set()
        imported: set[bytes] = set()
        names = self.content(".dynstr")
        name_and_section = self.byte_order + ("I2xH16x" if self._elf.elfclass == 64 else "I10xH")
        for start, section in struct.iter_unpack(name_and_section, self.content(".dynsym")):
            if start and section != SHN_INDICES.SHN_ABS:
                (defined if section else imported).add(names[start : names.index(b"\0", start)])
        return defined, imported

    def address_of(self, name: str) -> int | None:
        """Returns the address of a symbol that the file defines. A hidden one is found unless the file is stripped."""
        layout = struct.Struct(self.byte_order + ("I2xHQ8x" if self._elf.elfclass == 64 else "II6xH"))
        for symbols, names in ((".dynsym", ".dynstr"), (".symtab", ".strtab")):
            if names not in self.sections or self.sections[names]["sh_size"] > _MAX_NAMES_BYTES:
                continue
            # The linker may store a name as the end of a longer one.
            for start in _places(self._table(names), name.encode() + b"\0"):
                for place in _places(self._table(symbols), struct.pack(self.byte_order + "I", start), layout.size):
                    _, first, second = layout.unpack_from(self._table(symbols), place)
                    section, address = (first, second) if self._elf.elfclass == 64 else (second, first)
                    if section not in (SHN_INDICES.SHN_UNDEF, SHN_INDICES.SHN_ABS):
                        return int(address)
        return None

    def read_at(self, address: int, limit: int) -> bytes:
        """Returns up to `limit` of the bytes that are loaded at an address, or none if the file does not hold them."""
        for section in self.sections.values():
            place = address - section["sh_addr"]
            is_loaded = section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
            if is_loaded and 0 <= place < section["sh_size"]:
                return self.read(section["sh_offset"] + place, min(limit, section["sh_size"] - place))
        return b""

    def pointer_at(self, address: int) -> int | None:
        """Returns the address that a pointer in a 64-bit file's data starts with."""
        if self._elf.elfclass != 64:
            return None
        entry, relocations = struct.Struct(self.byte_order + "QQq"), self._table(".rela.dyn")
        for place in _places(relocations, struct.pack(self.byte_order + "Q", address), entry.size):
            _, kind, addend = entry.unpack_from(relocations, place)
            # The upper half names a symbol, which the addend would be relative to.
            return None if kind >> 32 else int(addend)
        stored = self.read_at(address, 8)
        return int(struct.unpack(self.byte_order + "Q", stored)[0]) if len(stored) == 8 else None

    def _table(self, name: str) -> bytes:
        if name not in self._tables:
            self._tables[name] = self.content(name)
        return self._tables[name]

    def symbol_versions(self) -> Iterator[str]:
        """Yields the symbol versions that the file defines, such as GOMP_5.1, after its soname."""
        section = self.sections.get(".gnu.version_d")
        if isinstance(section, GNUVerDefSection):
            for _, names in itertools.islice(section.iter_versions(), _MAX_VERSIONS):
                yield next(names).name


def _places(data: bytes, wanted: bytes, entry_size: int = 1) -> Iterator[int]:
    """Yields the offsets of the whole entries of a table that start with `wanted`."""
    place = data.find(wanted)
    while 0 <= place <= len(data) - entry_size:
        if place % entry_size == 0:
            yield place
        place = data.find(wanted, place + 1)
