"""Detects whether this thread computes with subnormal numbers, from the floating-point unit's own flags."""

import os
import struct
from typing import Any, Tuple

# Offsets into the C library's fenv_t, and bits of the registers there.
_X87_STATUS, _MXCSR = 4, 28
_DENORMAL_OPERAND = 1 << 1
_DENORMALS_ARE_ZERO = 1 << 6
_ARM_FLUSH_TO_ZERO = 1 << 24


class SubnormalFlags:
    """Clears x86's sticky flag for subnormal operands, through fenv_t since feclearexcept leaves that flag alone."""

    def __init__(self) -> None:
        self._x86 = os.uname().machine == "x86_64"
        self._libm: Any = None
        try:
            import ctypes

            self._state = ctypes.create_string_buffer(128)
            self._libm = ctypes.CDLL("libm.so.6")
        except (ImportError, OSError):
            return
        if self._x86:
            self._libm.fegetenv(self._state)
            for offset in (_X87_STATUS, _MXCSR):
                struct.pack_into("H", self._state, offset, self._word(offset) & ~_DENORMAL_OPERAND)
            self._libm.fesetenv(self._state)

    def _word(self, offset: int, kind: str = "H") -> int:
        return int(struct.unpack_from(kind, self._state, offset)[0])

    def read(self) -> Tuple[bool, bool]:
        """Returns whether the thread has met a subnormal operand, and whether it treats subnormals as zero."""
        if self._libm is None:
            return False, False
        self._libm.fegetenv(self._state)
        if not self._x86:
            return False, bool(self._word(0, "I") & _ARM_FLUSH_TO_ZERO)
        met = (self._word(_X87_STATUS) | self._word(_MXCSR)) & _DENORMAL_OPERAND
        return bool(met), bool(self._word(_MXCSR) & _DENORMALS_ARE_ZERO)
