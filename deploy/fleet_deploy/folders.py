"""The folder that holds the agents on a host: where it is, and whether it will do."""

import re
from shlex import quote

from fleet_deploy.shell import Shell
from fleet_deploy.survey import Machine
from fleet_proto.errors import FleetError
from fleet_proto.records_pb2 import SavedHost

# The agent with an interpreter, twice over while they are unpacked.
NEEDED_MEGABYTES = 150

# Prints why the folder in $1 will not do, or nothing.
_FAULT = f"""
fault() (
    umask 077
    said=$(mkdir -p "$1" 2>&1) || {{ echo "cannot be made: ${{said##*: }}"; exit; }}
    trap 'rm -f "$1/check.$$"; rmdir "$1" 2>/dev/null' EXIT
    [ -O "$1" ] && [ ! -L "$1" ] || {{ echo "belongs to another user"; exit; }}
    chmod 700 "$1"
    free=$(df -Pk "$1" 2>/dev/null | {{ read -r _; read -r _ _ _ free _; echo "$free"; }})
    [ "${{free:-999999}}" -ge {NEEDED_MEGABYTES * 1000} ] ||
        {{ echo "has no space: $((free / 1000)) MB are free"; exit; }}
    said=$( (echo '#!/bin/sh' >"$1/check.$$") 2>&1) || {{ echo "cannot be written: ${{said##*: }}"; exit; }}
    chmod 700 "$1/check.$$" && "$1/check.$$" 2>/dev/null || echo "is on a file system that runs no programs (noexec)"
)
"""

_ALTERNATIVE = """
for place in "$SCRATCH" "/scratch/$USER" /scratch /local /data /var/tmp /tmp; do
    [ -d "$place" ] && [ -w "$place" ] && [ -z "$(fault "$place/.fleet-check-$$")" ] && echo "other=$place" && break
done
"""


def agents_folder(host: SavedHost, machine: Machine) -> str:
    """A chosen folder may be one that all users share, so each gets a name of their own in it."""
    if not host.folder:
        return f"{machine.home}/.fleet-agent"
    folder = host.folder if host.folder.startswith("/") else f"{machine.home}/{host.folder.removeprefix('~/')}"
    return f"{folder.rstrip('/')}/.fleet-agent-{machine.user_id}"


async def check_folder(shell: Shell, host: SavedHost, folder: str) -> None:
    _, fault = await shell.run(f"{_FAULT}\nfault {quote(folder)}")
    if fault:
        raise FleetError(f"{folder} {fault}", await offer_another(shell, host))


async def offer_another(shell: Shell, host: SavedHost) -> str:
    other = re.search(r"^other=(.*)$", (await shell.run(_FAULT + _ALTERNATIVE))[1], re.MULTILINE)
    command = f"`{deploy_command(host)} --folder {quote(other[1]) if other else 'PATH'}`"
    if other:
        return f"{other[1]} would do: run {command}"
    return f"find a folder that runs programs and has {NEEDED_MEGABYTES} MB free, and run {command}"


def deploy_command(host: SavedHost) -> str:
    ssh = f" --ssh {quote(host.ssh)}" if host.ssh and (host.via or host.ssh != host.name) else ""
    return f"fleet deploy {quote(host.name)}{ssh}" + (f" --via {quote(host.via)}" if host.via else "")
