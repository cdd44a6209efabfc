"""Keeps each wheel's bytecode beside the wheel, so that the many environments of a search compile it only once."""

from __future__ import annotations

import contextlib
import os
import struct
import zipfile
from pathlib import Path
from typing import Iterator, Sequence

from fleet_agent.environments.sites import TESTS, bytecode_of, site_packages
from fleet_agent.host.facts import platform_key
from fleet_proto.schema.evidence_pb2 import Interpreter


class WheelBytecode:
    """What cannot be linked is simply compiled again."""

    def __init__(self, wheels: Sequence[str], venv: Path, python: Interpreter) -> None:
        self._wheels, self._python, self._site = wheels, python, site_packages(venv, python)
        # The source and the stored path of each module that `restore` found no bytecode for.
        self._lacking: list[tuple[str, str]] = []

    def _modules(self) -> Iterator[tuple[str, str]]:
        for wheel in self._wheels:
            folder = f"{os.path.dirname(wheel)}/bytecode-{self._python.abi}-{self._python.version}-{platform_key()}"
            os.makedirs(folder, exist_ok=True)
            with zipfile.ZipFile(wheel) as archive:
                sources = [f"{self._site}/{name}" for name in archive.namelist() if name.endswith(".py")]
            yield from ((each, f"{folder}/{number}") for number, each in enumerate(sources) if not TESTS.search(each))

    def restore(self) -> None:
        """Links the stored bytecode in, once the wheels are installed."""
        for source, stored in self._modules():
            target = bytecode_of(source, self._python)
            try:
                if self._is_of(stored, source):
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    os.link(stored, target)
                    continue
            except OSError:
                pass
            self._lacking.append((source, stored))

    def _is_of(self, bytecode: str, source: str) -> bool:
        """Makes Python's own check. Before 3.7, the header has no flags in front of the source's time and size."""
        with open(bytecode, "rb") as file:
            header = file.read(12 if self._python.version.startswith("3.6.") else 16)
        status = os.stat(source)
        return header[-8:] == struct.pack("<LL", int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)

    def keep(self) -> None:
        """Stores what has been compiled since. The modules must be as the wheels have them."""
        for source, stored in self._lacking:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(stored)
            with contextlib.suppress(OSError):
                os.link(bytecode_of(source, self._python), stored)
