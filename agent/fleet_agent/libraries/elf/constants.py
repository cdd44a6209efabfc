"""Reads a constant, such as a version, from a library's data or from a function that only returns it.

Nothing is executed. Functions are read for x86_64 and aarch64, and any other instruction makes the result unknown.
"""

from __future__ import annotations

import re
import struct

from fleet_agent.libraries.elf.reader import ElfFile

_MAX_CODE_BYTES = 48
_MAX_TEXT_BYTES = 128

_X86_RETURN = re.compile(
    rb"""
    (?:\xf3\x0f\x1e\xfa)? \x55? (?:\x48\x89\xe5)?          # endbr64; push rbp; mov rbp, rsp
    (?: \xb8 (?P<number>....)                              # mov eax, n
      | \x48\x8d\x05 (?P<address>....)                     # lea rax, [rip + n]
      | \x48\x8b\x05 (?P<pointer>....) )                   # mov rax, [rip + n]
    (?:\x48\x89\xe5)? [\x5d\xc9]? \xc3                     # mov rbp, rsp; pop rbp or leave; ret
    """,
    re.VERBOSE | re.DOTALL,
)
_ARM_RETURN = 0xD65F03C0
# bti c; paciasp; autiasp; nop; stp x29, x30, [sp, -16]!; mov x29, sp; ldp x29, x30, [sp], 16
_ARM_FRAME = frozenset({0xD503245F, 0xD503233F, 0xD50323BF, 0xD503201F, 0xA9BF7BFD, 0x910003FD, 0xA8C17BFD})


def returned_number(elf: ElfFile, function: str) -> int | None:
    start = elf.address_of(function)
    if start is None or elf.byte_order != "<":
        return None
    if elf.machine == "EM_X86_64":
        return _x86_result(elf, start)
    return _arm_result(elf, start) if elf.machine == "EM_AARCH64" else None


def returned_text(elf: ElfFile, function: str) -> str:
    return _text_at(elf, returned_number(elf, function))


def stored_number(elf: ElfFile, variable: str) -> int | None:
    """Returns the value of an `int`."""
    address = elf.address_of(variable)
    stored = b"" if address is None else elf.read_at(address, 4)
    return int(struct.unpack(elf.byte_order + "I", stored)[0]) if len(stored) == 4 else None


def stored_text(elf: ElfFile, variable: str) -> str:
    """Returns the value of a `char[]`."""
    return _text_at(elf, elf.address_of(variable))


def pointed_text(elf: ElfFile, variable: str) -> str:
    """Returns the value of a `char *`."""
    address = elf.address_of(variable)
    return "" if address is None else _text_at(elf, elf.pointer_at(address))


def _text_at(elf: ElfFile, address: int | None) -> str:
    text, end, _ = (elf.read_at(address, _MAX_TEXT_BYTES) if address else b"").partition(b"\0")
    return text.decode(errors="replace") if end else ""


def _x86_result(elf: ElfFile, start: int) -> int | None:
    match = _X86_RETURN.match(elf.read_at(start, _MAX_CODE_BYTES))
    if match is None or match.lastgroup is None:
        return None
    operand = int.from_bytes(match.group(match.lastgroup), "little", signed=True)
    if match.lastgroup == "number":
        return operand
    address = start + match.end(match.lastgroup) + operand
    return address if match.lastgroup == "address" else elf.pointer_at(address)


def _arm_result(elf: ElfFile, start: int) -> int | None:
    code = elf.read_at(start, _MAX_CODE_BYTES)
    value: int | None = None
    for place, word in enumerate(struct.unpack_from(f"<{len(code) // 4}I", code)):
        if word == _ARM_RETURN:
            return value
        shift, half = 16 * (word >> 21 & 3), word >> 5 & 0xFFFF
        if word & 0x7F80001F == 0x52800000:  # movz w0, n
            value = half << shift
        elif word & 0x7F80001F == 0x72800000 and value is not None:  # movk w0, n
            value = value & ~(0xFFFF << shift) | half << shift
        elif word & 0x9F00001F == 0x90000000:  # adrp x0, page
            pages = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
            value = ((start + 4 * place >> 12) + pages - (pages >> 20 << 21)) << 12
        elif word & 0xFFC003FF == 0x91000000 and value is not None:  # add x0, x0, n
            value += word >> 10 & 0xFFF
        elif word not in _ARM_FRAME:
            return None
    return None
