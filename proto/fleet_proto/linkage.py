"""What the dynamic loader reads of a shared library."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

from fleet_proto.elf_file import BadFile, ElfFile

_ARCHITECTURES = {
    3: "32-bit x86",
    21: "ppc64le",
    22: "s390x",
    40: "32-bit ARM",
    62: "x86_64",
    183: "aarch64",
    243: "riscv64",
    258: "loongarch64",
}
_SHARED_OBJECT = 3
_NEEDED, _SONAME, _RPATH, _RUNPATH, _FLAGS_1 = 1, 14, 15, 29, 0x6FFFFFFB
_DF_1_PIE = 0x08000000


class Unloadable(Exception):
    """Says what the file is, as in "it is truncated"."""


@dataclass(frozen=True)
class Linkage:
    arch: str = ""
    soname: str = ""
    needed: tuple[str, ...] = ()
    # Its RPATH or RUNPATH.
    search_path: tuple[str, ...] = ()
    is_program: bool = False


def read_linkage(path: Path | str) -> Linkage:
    with open(path, "rb") as file:
        if file.read(4) != b"\x7fELF":
            raise Unloadable("it is not an ELF file")
        try:
            return _read(ElfFile(file.fileno()))
        except (BadFile, LookupError, ValueError, OSError, struct.error):
            raise Unloadable("it is truncated or damaged") from None


def _read(elf: ElfFile) -> Linkage:
    tags = elf.dynamic_tags()
    if not tags:
        raise Unloadable("it is not dynamically linked")

    def texts(wanted: int) -> list[str]:
        return [elf.dynamic_text(value) for kind, value in tags if kind == wanted]

    return Linkage(
        arch=_ARCHITECTURES.get(elf.machine, f"ELF machine {elf.machine}"),
        soname="".join(texts(_SONAME)[:1]),
        needed=tuple(texts(_NEEDED)),
        search_path=tuple(folder for text in texts(_RUNPATH) or texts(_RPATH) for folder in text.split(":")),
        is_program=elf.kind != _SHARED_OBJECT or bool(dict(tags).get(_FLAGS_1, 0) & _DF_1_PIE),
    )


def linkage_if_any(path: Path | str) -> Linkage:
    """Empty for a file that cannot be read as a library."""
    try:
        return read_linkage(path)
    except (OSError, Unloadable):
        return Linkage()
