"""Turns the agent's exceptions, and a full disk, into errors for the user."""

from __future__ import annotations

import os
import shutil

import structlog

from fleet_agent.bridge import LOG_FILE
from fleet_agent.host.folders import Folders
from fleet_proto.errors import DISK_FULL_ERRNOS, FleetError, HostError
from fleet_proto.schema.evidence_pb2 import Problem

_LEAST_FREE_BYTES = 1_000_000

log = structlog.get_logger()


def no_space(folders: Folders) -> FleetError:
    return HostError(
        f"no space is left for {folders.machine.parent}",
        "free some with `fleet gc`, or move the agent with `fleet deploy HOST --folder PATH`",
    )


def check_space(folders: Folders, failure: Problem) -> None:
    """Raises HostError if a trial failed for lack of disk space. Its cell is not to blame, and the run can resume."""
    disk = shutil.disk_usage(folders.machine)
    if disk.total and disk.free < _LEAST_FREE_BYTES:
        raise no_space(folders)
    output = [failure.message, *failure.last_lines]
    if any(os.strerror(number) in line for line in output for number in DISK_FULL_ERRNOS):
        raise HostError(
            "no space is left for a file that a trial writes",
            f"free some in {folders.machine.parent}, in the host's TMPDIR, or wherever the trial writes",
            output,
        )


def as_fleet_error(error: Exception, folders: Folders) -> FleetError:
    if isinstance(error, FleetError):
        return error
    if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
        return no_space(folders)
    log.error("unexpected error", exc_info=error)
    return HostError(
        f"the agent failed: {type(error).__name__}: {error}", f"its log is {folders.agent / LOG_FILE} on this host"
    )
