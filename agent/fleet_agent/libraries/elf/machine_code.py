"""Detects unoptimised machine code, in which a function spills its arguments to the stack and later loads them back.

Optimised code also spills when it runs out of registers or takes an argument's address, so those cases do not count.
"""

from __future__ import annotations

import re
import struct
from typing import Iterator

from fleet_agent.libraries.elf.reader import ElfFile

_SAMPLE_SIZE = 200
_MAX_FUNCTION_BYTES = 2048
# A function this short that spills nothing is not judged: it may have no arguments, like a module's entry point.
_SHORT_BYTES = 96
# The header of .eh_frame_hdr as every linker writes it: version 1, a 4-byte count, and 4-byte relative offsets.
_UNWIND_TABLE = b"\x01\x1b\x03\x3b"

_X86_FIRST_STORE = re.compile(
    rb"""
    (?:\xf3\x0f\x1e\xfa)? \x55 \x48\x89\xe5                # endbr64; push rbp; mov rbp, rsp
    (?:\x41[\x54-\x56]){0,3} \x53?                         # push r12 to r14 and rbx, but not the last, r15
    (?:\x48\x83[\xec\xc4]. | \x48\x81\xec....)?            # sub rsp, n
    (?:\x64\x48\x8b\x04\x25\x28\0\0\0 \x48\x89\x45.)?      # the stack's canary, which clang stores first
    (?: \x48?\x89 (?:\x7d(.) | \xbd(....))                 # mov [rbp - n], rdi
      | [\xf2\xf3]\x0f\x11 (?:\x45(.) | \x85(....))        # movsd [rbp - n], xmm0
      | \xc5[\xfa\xfb]\x11 (?:\x45(.) | \x85(....)) )      # vmovsd [rbp - n], xmm0
    """,
    re.VERBOSE | re.DOTALL,
)


def spilling_functions(elf: ElfFile) -> tuple[int, int]:
    """Samples the file's functions. Returns how many spill their arguments, and how many could be judged."""
    spills = {"EM_X86_64": _x86_spills, "EM_AARCH64": _arm_spills}.get(elf.machine)
    if spills is None or elf.byte_order != "<":
        return 0, 0
    verdicts = [(spills(code), len(code)) for code in _sample(elf)]
    return sum(spilt for spilt, _ in verdicts), sum(spilt or size > _SHORT_BYTES for spilt, size in verdicts)


def _sample(elf: ElfFile) -> Iterator[bytes]:
    """Yields the code of evenly spaced functions. They are found in the unwind table, which survives stripping."""
    text, unwind = elf.sections.get(".text"), elf.sections.get(".eh_frame_hdr")
    if text is None or unwind is None or unwind["sh_size"] < 12 or elf.read(unwind["sh_offset"], 4) != _UNWIND_TABLE:
        return
    (count,) = struct.unpack("<I", elf.read(unwind["sh_offset"] + 8, 4))

    def start(index: int) -> int:
        if index == count:
            return text["sh_size"]
        (offset,) = struct.unpack("<i", elf.read(unwind["sh_offset"] + 12 + 8 * index, 4))
        return int(unwind["sh_addr"] + offset - text["sh_addr"])

    for index in sorted({place * count // _SAMPLE_SIZE for place in range(_SAMPLE_SIZE)} - {count}):
        first, end = start(index), min(start(index + 1), text["sh_size"])
        if 0 <= first < end:
            yield elf.read(text["sh_offset"] + first, min(end - first, _MAX_FUNCTION_BYTES))


def _x86_spills(code: bytes) -> bool:
    store = _X86_FIRST_STORE.match(code)
    if store is None:
        return False
    offset = next(group for group in store.groups() if group)
    # A ModRM byte with any register and rbp as the base, and then the offset.
    mode = 0x45 if len(offset) == 1 else 0x85
    uses = set()
    for register in range(8):
        operand = bytes([mode | register << 3]) + offset
        place = code.find(operand, store.end())
        while place > 0:
            uses.add(code[place - 1])
            place = code.find(operand, place + 1)
    return bool(uses) and 0x8D not in uses  # lea


def _arm_spills(code: bytes) -> bool:
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    place = next((place for place, word in enumerate(words) if not _arm_makes_frame(word)), 0)
    if not place:
        return False
    store = words[place]
    scaled, unscaled = store & 0x3BC00000 == 0x39000000, store & 0x3BE00C00 == 0x38000000  # str, stur
    base = store >> 5 & 31
    if not (scaled or unscaled) or store & 31 or base not in (29, 31):
        return False
    later = {word & ~31 for word in words[place + 1 :]}
    if scaled:
        address = 0x91000000 | (store >> 10 & 0xFFF) << (store >> 30) << 10 | base << 5  # add xN, base, offset
    else:
        address = 0xD1000000 | (-(store >> 12) & 0x1FF) << 10 | base << 5  # sub xN, base, offset
    loads = {store | 1 << 22, store | 1 << 23}  # ldr, ldrsw
    return bool(loads & later) and address not in later


def _arm_makes_frame(word: int) -> bool:
    if word & 0xFFFFF01F == 0xD503201F:  # bti, paciasp
        return True
    if word & 0xFF8003FF in (0xD10003FF, 0x910003FD):  # sub sp, sp, n; add x29, sp, n
        return True
    pair, single = word & 0xFF4003E0 == 0xA90003E0, word & 0xFEC003E0 == 0xF80003E0  # stp, str, with sp as the base
    # A function that saves x23 to x26 is short of registers.
    return (pair or single) and word & 31 in (19, 20, 21, 22, 27, 28, 29, 30)
