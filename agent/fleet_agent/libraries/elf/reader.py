"""Reads the sections and dynamic symbols of an ELF file of any architecture, on top of pyelftools.

The file is read and never mapped: if a mapped file were truncated, the agent would die of SIGBUS.
"""

from __future__ import annotations

import itertools
import os
import struct
import zlib
from typing import BinaryIO, Iterator

from elftools.elf.constants import SHN_INDICES
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerDefSection

# A damaged file may claim billions of versions.
_MAX_VERSIONS = 1000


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

    def symbol_versions(self) -> Iterator[str]:
        """Yields the symbol versions that the file defines, such as GOMP_5.1, after its soname."""
        section = self.sections.get(".gnu.version_d")
        if isinstance(section, GNUVerDefSection):
            for _, names in itertools.islice(section.iter_versions(), _MAX_VERSIONS):
                yield next(names).name
