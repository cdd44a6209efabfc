"""The exceptions that users see without a traceback, and how they travel over the wire."""

from __future__ import annotations

import errno
from typing import Iterable

from fleet_proto.schema.evidence_pb2 import Problem

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class FleetError(Exception):
    """An error for the user: its cause, a hint on what to do next, and the end of a failed program's output."""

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
    """A fault of the host and not of any cell. The run can be resumed once the host is repaired."""


def as_text(text: str) -> str:
    """Replaces lone surrogates, which come from undecodable file names and which protobuf refuses."""
    return text.encode("utf-8", "replace").decode()


def last_lines(text: str, count: int = 15) -> list[str]:
    """Returns the last non-empty lines of a program's output, shortened for an error message."""
    lines = [line.rstrip() for line in text.splitlines() if line.strip()][-count:]
    return [line if len(line) <= 400 else line[:400] + "…" for line in lines]
