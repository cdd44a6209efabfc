"""Chooses the folder for the agents on a host, and checks that it is usable."""

import os
import re
from shlex import quote

from fleet_deploy.installation.survey import Machine
from fleet_deploy.shell import Shell
from fleet_proto.errors import FleetError
from fleet_proto.schema.records_pb2 import SavedHost

# Room for the agent and an interpreter, twice over while they are unpacked.
NEEDED_MEGABYTES = 150

# `fault FOLDER` prints why the folder is unusable, or nothing. The name $probe is random, since hosts may share a home.
_FAULT_FUNCTION = f"""
fault() (
    umask 077
    [ ! -e "$1" ] || {{ [ -O "$1" ] && [ ! -L "$1" ]; }} || {{ echo "belongs to another user"; exit; }}
    said=$(mkdir -p "$1/$probe" 2>&1) || {{ echo "cannot be made: ${{said##*: }}"; exit; }}
    trap 'rm -rf "$1/$probe"' EXIT
    chmod 700 "$1"
    free=$(df -Pk "$1" 2>/dev/null | {{ read -r _; read -r _ _ _ free _; echo "$free"; }})
    [ "${{free:-999999}}" -ge {NEEDED_MEGABYTES * 1000} ] ||
        {{ echo "has no space: $((free / 1000)) MB are free"; exit; }}
    said=$( (echo '#!/bin/sh' >"$1/$probe/run") 2>&1) || {{ echo "cannot be written: ${{said##*: }}"; exit; }}
    chmod 700 "$1/$probe/run" && "$1/$probe/run" 2>/dev/null || echo "is mounted noexec, so no program runs there"
)
"""

_FIND_ALTERNATIVE = """
for place in "$SCRATCH" "/scratch/$USER" /scratch /local /data /var/tmp /tmp; do
    [ -d "$place" ] && [ -w "$place" ] || continue
    said=$(fault "$place/.fleet-$probe")
    rmdir "$place/.fleet-$probe"
    [ -z "$said" ] && echo "other=$place" && break
done
"""


def agents_folder(host: SavedHost, machine: Machine) -> str:
    """Returns the agents' folder. Under a folder that the user chose, which may be shared, its name has the user id."""
    if not host.folder:
        return f"{machine.home}/.fleet-agent"
    folder = host.folder if host.folder.startswith("/") else f"{machine.home}/{re.sub(r'^~(/|$)', '', host.folder)}"
    return f"{folder.rstrip('/')}/.fleet-agent-{machine.user_id}"


async def check_folder(shell: Shell, host: SavedHost, folder: str) -> None:
    prelude = f"probe=check-{os.urandom(4).hex()}\n{_FAULT_FUNCTION}"
    _, fault = await shell.run(f"{prelude}fault {quote(folder)}")
    if fault:
        _, output = await shell.run(f"{prelude}[ ! -O {quote(folder)} ] || rmdir {quote(folder)}{_FIND_ALTERNATIVE}")
        raise FleetError(f"{folder} {fault}", _hint(host, re.search(r"^other=(.*)$", output, re.MULTILINE)))


def _hint(host: SavedHost, other: re.Match[str] | None) -> str:
    command = f"`{_deploy_command(host)} --folder {quote(other[1]) if other else 'PATH'}`"
    if other:
        return f"{other[1]} would do: run {command}"
    return f"find a folder that runs programs and has {NEEDED_MEGABYTES} MB free, and run {command}"


def _deploy_command(host: SavedHost) -> str:
    ssh = f" --ssh {quote(host.ssh)}" if host.ssh and (host.via or host.ssh != host.name) else ""
    return f"fleet deploy {quote(host.name)}{ssh}" + (f" --via {quote(host.via)}" if host.via else "")
