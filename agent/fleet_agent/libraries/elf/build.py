"""Reads the compilers and compiler flags that an ELF file records."""

from __future__ import annotations

import re
import struct

from fleet_agent.libraries.elf.reader import ElfFile

_MAX_DEBUG_BYTES = 16 << 20
# .debug_str holds each compilation unit's DW_AT_producer, so these patterns find the flags without parsing DWARF.
_PRODUCERS = (re.compile(rb"GNU (?:C|Fortran|GIMPLE)[\w+]* \d[^\0]*"), re.compile(rb"clang version \d[^\0]*"))
_OPTION = re.compile(r"-(?:O\w*|[mfgD][^/]*|std=.+)")
_MAX_SHOWN = 3


def compilers(elf: ElfFile) -> list[str]:
    comments = _strings(elf, ".comment")
    return [comment for comment in dict.fromkeys(comments) if not comment.startswith("Linker:")][:16]


def command_lines(elf: ElfFile) -> list[list[str]]:
    """Returns each distinct list of compiler options in the file, without the options that name files."""
    lines = _strings(elf, ".GCC.command.line")
    # Before release 11, GCC wrote each option as a string of its own.
    loose = [line for line in lines if line.startswith("-")]
    lines = [line for line in lines if not line.startswith("-")] + [" ".join(loose)]
    if not any(" -" in line for line in lines) and not _has_little_debug_info(elf):
        strings = elf.content(".debug_str", _MAX_DEBUG_BYTES)
        lines = [line.decode(errors="replace") for producer in _PRODUCERS for line in producer.findall(strings)]
    found = dict.fromkeys(_options(line) for line in lines)
    # The compiler's own start-up and support code says nothing of the library.
    return [list(options) for options in found if options and "-fbuilding-libgcc" not in options]


def optimises(options: list[str]) -> bool:
    return any(option.startswith("-O") and option != "-O0" for option in options)


def flags(lines: list[list[str]]) -> str:
    shown = sorted(" ".join(options) for options in lines)
    more = [f"and {len(shown) - _MAX_SHOWN} more"] if len(shown) > _MAX_SHOWN else []
    return "; ".join(shown[:_MAX_SHOWN] + more)


def _options(line: str) -> tuple[str, ...]:
    options = [word for word in line.split() if _OPTION.fullmatch(word)]
    levels = [option for option in options if option.startswith("-O")]
    return tuple(dict.fromkeys(option for option in options if option not in levels or option == levels[-1]))


def _has_little_debug_info(elf: ElfFile) -> bool:
    """Tells whether the debug information covers under half of the code, as when only a linked-in archive has any."""
    ranges = elf.content(".debug_aranges", _MAX_DEBUG_BYTES)
    if len(ranges) in (0, _MAX_DEBUG_BYTES) or len(ranges) % 16 or ranges[10] != 8 or ".text" not in elf.sections:
        return False
    first, length = elf.sections[".text"]["sh_addr"], elf.sections[".text"]["sh_size"]
    # A unit's header is as large as one (start, size) pair. Read as a pair, it never lies in .text, so it is ignored.
    pairs = struct.iter_unpack(elf.byte_order + "QQ", ranges)
    described = sum(size for start, size in pairs if first <= start < start + size <= first + length)
    return length > 4096 + 2 * described


def _strings(elf: ElfFile, section: str) -> list[str]:
    content = elf.content(section, 1 << 20).decode(errors="replace")
    return [string.strip() for string in content.split("\0") if string.strip()]
