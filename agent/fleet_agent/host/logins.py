"""The logins through which coordinators are connected.

An agent outlives the login that started it, so "the host's own environment" is that of the login behind each job.
"""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import Iterator

from fleet_proto.errors import FleetError


@dataclass(frozen=True)
class Login:
    variables: dict[str, str]
    cpus: list[int]
    # The variables that a cell's set-up lines left, which its trials get without being asked.
    prepared: tuple[str, ...] = ()
    # The folders that those lines put on PATH, and the resource limits that they changed.
    added_to_path: tuple[str, ...] = ()
    limits: tuple[tuple[int, int, int], ...] = ()

    def expand_path(self, path: str) -> str:
        """A path of the host's, which starts at the home."""
        home = self.variables.get("HOME", "/")
        return os.path.join(home, path[2:] if path.startswith("~/") else os.path.expanduser(path))


class Logins:
    def __init__(self) -> None:
        self._open: dict[str, Login] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    @contextlib.contextmanager
    def entered(self, login: Login) -> Iterator[str]:
        token = os.urandom(8).hex()
        self._open[token] = login
        try:
            yield token
        finally:
            del self._open[token]

    def get(self, token: str) -> Login:
        if token not in self._open:
            raise FleetError("the agent does not know this login", "connect again through the agent's bridge")
        return self._open[token]
