"""Decodes the vector width of a sampled instruction, which reveals SIMD code in a library with no symbols or flags."""

from __future__ import annotations

import os

from fleet_proto.protocol import SCALABLE_VECTOR_BITS

_LONGEST_INSTRUCTION = 15
_PREFIXES = frozenset(b"\x66\xf2\xf3\x2e\x3e\x26\x36\x64\x65\x67")
# The opcodes after 0x0F that compute on or move whole registers. Zeroing a register is left out: scalar code does it.
_PACKED_FLOATS = frozenset([0x10, 0x11, 0x14, 0x15, 0x28, 0x29, 0x51, 0x52, 0x53, *range(0x58, 0x60), 0xC2, 0xC6])
_PACKED_INTEGERS = frozenset(
    [0x38, 0x3A, *range(0x60, 0x6E), *range(0x6F, 0x77), 0x7F, *range(0xD1, 0xEF), *range(0xF1, 0xFF)]
)


def _is_packed(prefix: int, opcode: int) -> bool:
    """`prefix` is 0 for none, or 1, 2 and 3 for 0x66, 0xF3 and 0xF2. The last two mostly mark scalar instructions."""
    if prefix >= 2:
        return opcode in (0x6F, 0x70, 0x7F)
    return opcode in _PACKED_FLOATS or (prefix == 1 and opcode in _PACKED_INTEGERS)


def x86_bits(code: bytes) -> int:
    prefixes = code[: len(code) - len(code.lstrip(bytes(_PREFIXES)))]
    rest = code[len(prefixes) :].ljust(6, b"\0")
    if rest[0] == 0x62:
        return (128, 256, 512, 512)[rest[3] >> 5 & 3] if rest[3] & 0x60 or _is_packed(rest[2] & 3, rest[4]) else 0
    if rest[0] in (0xC4, 0xC5):
        fields, opcode = (rest[1], rest[2]) if rest[0] == 0xC5 else (rest[2], rest[3])
        in_first_map = rest[0] == 0xC5 or rest[1] & 0x1F == 1
        return 256 if fields & 4 else 128 if in_first_map and _is_packed(fields & 3, opcode) else 0
    rest = rest[1:] if rest[0] & 0xF0 == 0x40 else rest
    prefix = 3 if 0xF2 in prefixes else 2 if 0xF3 in prefixes else int(0x66 in prefixes)
    return 128 if rest[0] == 0x0F and _is_packed(prefix, rest[1]) else 0


def arm_bits(code: bytes) -> int:
    word = int.from_bytes(code[:4], "little")
    if word & 0x1E000000 == 0x04000000:
        return SCALABLE_VECTOR_BITS
    is_arithmetic_or_structure = word & 0x9C000000 == 0x0C000000
    moves_q_registers = word & 0xFC800000 == 0x3C800000 or word & 0xFC000000 == 0xAC000000
    return 128 if is_arithmetic_or_structure or moves_q_registers else 0


def vector_bits(path: str, offset: int) -> int:
    """Returns the width of the instruction at the offset, or 0 if it is scalar or the file cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            code = os.pread(file.fileno(), _LONGEST_INSTRUCTION, offset)
    except (OSError, OverflowError):
        return 0
    return arm_bits(code) if os.uname().machine == "aarch64" else x86_bits(code)
