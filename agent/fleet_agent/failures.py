"""Turns whatever went wrong inside the agent into words for the user."""

from __future__ import annotations

import errno

import structlog

from fleet_agent.bridge import LOG_FILE
from fleet_agent.folders import Folders
from fleet_proto.errors import FleetError, HostError

log = structlog.get_logger()


def no_space(folders: Folders) -> FleetError:
    return HostError(
        f"no space is left for {folders.machine}",
        "free some with `fleet gc`, or move the agent with `fleet deploy HOST --folder PATH`",
    )


def as_fleet_error(error: Exception, folders: Folders) -> FleetError:
    if isinstance(error, FleetError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return no_space(folders)
    log.error("unexpected error", exc_info=error)
    return HostError(
        f"the agent failed: {type(error).__name__}: {error}", f"its log is {folders.agent / LOG_FILE} on this host"
    )
