"""Reads what the dynamic loader needs to know about a shared library, and checks that it could load the file."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_ARCHITECTURES = {
    "EM_386": "32-bit x86",
    "EM_PPC64": "ppc64le",
    "EM_S390": "s390x",
    "EM_ARM": "32-bit ARM",
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_RISCV": "riscv64",
    "EM_LOONGARCH": "loongarch64",
}
_DF_1_PIE = 0x08000000


class Unloadable(Exception):
    """Its message says what is wrong with the file, as in "it is not an ELF file"."""


@dataclass(frozen=True)
class Linkage:
    arch: str
    soname: str
    needed: tuple[str, ...]
    # The folders in the library's RUNPATH, or else in its RPATH.
    search_path: tuple[str, ...]
    is_program: bool


def read_linkage(path: Path) -> Linkage:
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            raise Unloadable("it is not an ELF file")
        try:
            return _read(file, path.stat().st_size)
        except Unloadable:
            raise
        except Exception:  # On a damaged file, pyelftools raises errors of many types.
            raise Unloadable("it is truncated or damaged") from None


def _read(file: BinaryIO, size: int) -> Linkage:
    # Imported late, since pyelftools would add 0.1 s to every run.
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(file)
    segments = list(elf.iter_segments())
    if any(each["p_type"] == "PT_LOAD" and each["p_offset"] + each["p_filesz"] > size for each in segments):
        raise EOFError
    tags = [tag for each in segments if isinstance(each, DynamicSegment) for tag in each.iter_tags()]
    if not tags:
        raise Unloadable("it is not dynamically linked")

    def texts(name: str) -> list[str]:
        return [getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}"]

    is_pie = any(tag["d_tag"] == "DT_FLAGS_1" and tag["d_val"] & _DF_1_PIE for tag in tags)
    return Linkage(
        arch=_ARCHITECTURES.get(elf["e_machine"], f"ELF machine {elf['e_machine']}"),
        soname=next(iter(texts("soname")), ""),
        needed=tuple(texts("needed")),
        search_path=tuple(folder for text in texts("runpath") or texts("rpath") for folder in text.split(":")),
        is_program=elf["e_type"] != "ET_DYN" or is_pie,
    )
