"""The logins through which coordinators are connected.

An agent outlives the login that started it, so each job takes its variables and CPUs from the login that sent the job.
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
    # The names of the variables that a cell's `setup` lines changed. Trials get these without `pass_env`.
    prepared: tuple[str, ...] = ()
    # The folders that the `setup` lines put on PATH, and the limits that they changed, as (resource, soft, hard).
    added_to_path: tuple[str, ...] = ()
    limits: tuple[tuple[int, int, int], ...] = ()
    # All variables of one recipe after its environment's activation, or why that failed. None if there is none.
    activated: dict[str, str] | FleetError | None = None

    def expand_path(self, path: str) -> str:
        """Makes a path on this host absolute. Both `~/` and a relative path start at the login's home folder."""
        home = self.variables.get("HOME", "/")
        return os.path.join(home, path[2:] if path.startswith("~/") else os.path.expanduser(path))


class Logins:
    def __init__(self) -> None:
        self._open: dict[str, Login] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def __contains__(self, token: str) -> bool:
        return token in self._open

    @contextlib.contextmanager
    def register(self, login: Login) -> Iterator[str]:
        """Yields the token by which gRPC calls can name this login until the context ends."""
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
