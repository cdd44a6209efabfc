"""Searches a library's dynamic symbols and constant strings (.rodata) for what sets it apart from other libraries."""

from __future__ import annotations

import re

from fleet_agent.libraries.elf.reader import ElfFile

# Some CUDA libraries keep hundreds of megabytes of kernels among their constants.
_MAX_TEXT_BYTES = 64 << 20


class Contents:
    def __init__(self, elf: ElfFile) -> None:
        self.elf = elf
        self._defined, imported = elf.symbols()
        self._defined_lines = b"\n" + b"\n".join(name for name in self._defined if not name.startswith(b"_Z")) + b"\n"
        self._imported_lines = b"\n" + b"\n".join(imported) + b"\n"
        self._text = elf.content(".rodata", _MAX_TEXT_BYTES)
        self._has_text: dict[str, bool] = {}
        self.code_bytes = elf.sections[".text"]["sh_size"] if ".text" in elf.sections else 0

    def defines(self, *names: str) -> bool:
        return all(name.encode() in self._defined for name in names)

    def defines_like(self, pattern: str) -> bool:
        """Tells whether the pattern matches the whole of a defined symbol. Mangled C++ names are not searched."""
        return re.search(f"\n(?:{pattern})\n".encode(), self._defined_lines) is not None

    def imports_like(self, pattern: str) -> bool:
        return re.search(f"\n(?:{pattern})\n".encode(), self._imported_lines) is not None

    def count(self, start: str = "") -> int:
        """Counts the defined symbols whose start matches the pattern `start`."""
        return sum(1 for _ in filter(re.compile(start.encode()).match, self._defined))

    def has_text(self, text: str) -> bool:
        if text not in self._has_text:
            self._has_text[text] = text.encode() in self._text
        return self._has_text[text]

    def has_text_like(self, pattern: str) -> bool:
        return re.search(pattern.encode(), self._text) is not None

    def find_text(self, pattern: str) -> str:
        """Returns the pattern's group in the constant strings, or "" unless all matches agree on it."""
        found = set(re.findall(pattern.encode(), self._text))
        return found.pop().decode(errors="replace") if len(found) == 1 else ""

    def newest_symbol_version(self, family: str) -> str:
        pattern = re.compile(family + r"_(\d+(?:\.\d+)*)")
        numbers = [match.group(1) for match in map(pattern.fullmatch, self.elf.symbol_versions()) if match]
        return f"{family} {max(numbers, key=lambda number: [*map(int, number.split('.'))])}" if numbers else ""
