"""What the dynamic loader reads of a shared library."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

_ARCHITECTURES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "32-bit x86", "EM_ARM": "32-bit ARM"}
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
            return _read(file)
        except Unloadable:
            raise
        except Exception:  # pyelftools meets a damaged file with errors of many kinds.
            raise Unloadable("it is truncated or damaged") from None


def _read(file: IO[bytes]) -> Linkage:
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(file)
    segments, size = list(elf.iter_segments()), os.fstat(file.fileno()).st_size
    if any(part["p_type"] == "PT_LOAD" and part["p_offset"] + part["p_filesz"] > size for part in segments):
        raise Unloadable("it is truncated or damaged")
    tags = [tag for part in segments if part["p_type"] == "PT_DYNAMIC" for tag in part.iter_tags()]
    if not tags:
        raise Unloadable("it is not dynamically linked")

    def texts(kind: str) -> list[str]:
        return [getattr(tag, kind) for tag in tags if tag["d_tag"] == f"DT_{kind.upper()}"]

    machine = str(elf["e_machine"])
    return Linkage(
        arch=_ARCHITECTURES.get(machine, machine.replace("EM_", "").lower()),
        soname="".join(texts("soname")[:1]),
        needed=tuple(texts("needed")),
        search_path=tuple(folder for text in texts("runpath") or texts("rpath") for folder in text.split(":")),
        is_program=elf["e_type"] != "ET_DYN"
        or any(tag["d_tag"] == "DT_FLAGS_1" and tag["d_val"] & _DF_1_PIE for tag in tags),
    )


def linkage_if_any(path: Path | str) -> Linkage:
    """Empty for a file that cannot be read as a library."""
    try:
        return read_linkage(path)
    except (OSError, Unloadable):
        return Linkage()
