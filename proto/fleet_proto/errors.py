"""The one kind of exception that is shown to users without a traceback."""

from __future__ import annotations

import errno
from typing import Iterable

from fleet_proto.schema.evidence_pb2 import Problem

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class FleetError(Exception):
    """Names a cause and the next step."""

    def __init__(self, message: str, hint: str = "", last_lines: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.last_lines = list(last_lines)

    @classmethod
    def from_problem(cls, problem: Problem) -> FleetError:
        return (HostError if problem.of_host else cls)(problem.message, problem.hint, problem.last_lines)

    @property
    def problem(self) -> Problem:
        return Problem(
            message=as_text(self.message),
            hint=as_text(self.hint),
            last_lines=map(as_text, self.last_lines),
            of_host=isinstance(self, HostError),
        )


class HostError(FleetError):
    """No cell is to blame, and all could go on once the host is repaired."""


def as_text(text: str) -> str:
    """Replace the lone surrogates that undecodable names leave in a string, which protobuf refuses."""
    return text.encode("utf-8", "replace").decode()


def last_lines(text: str, count: int = 15) -> list[str]:
    """The end of a program's output, short enough to stand in an error."""
    lines = [line.rstrip() for line in text.splitlines() if line.strip()][-count:]
    return [line if len(line) <= 400 else line[:400] + "…" for line in lines]
