"""Removes a machine's agents and their files from a host."""

import os
from shlex import quote
from typing import Literal

from fleet_deploy.shell import Shell
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.machine_folder import COLLECTING, IN_USE, LEASE_MINUTES, MACHINE_FOLDER, MADE_BY_FLEET, OWN_FILES

# "left" means that the folder stays, because it holds files which fleet did not make.
Outcome = Literal["absent", "in use", "removed", "left"]

_IN_USE = "another-machine-uses-it"
# `sweep FOLDER PATTERNS` removes the matching entries of FOLDER, in batches that fit on a command line.
_SWEEP = """
remove() { [ $# = 0 ] || rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$@"; rm -rf "$@"; }; }
sweep() (
    cd "$1" 2>/dev/null || exit 0
    patterns=$2; set --
    for name in $patterns; do
        [ ! -e "$name" ] || set -- "$@" "./$name"
        [ $# -lt 200 ] || { remove "$@" || exit; set --; }
    done
    remove "$@"
)
"""


async def uninstall(shell: Shell, path: str, is_this_machine: bool) -> Outcome:
    """Stops a machine's agents of every version, and removes all that they stored.

    The folder may belong to another cluster node that shares this home. If that node's agent is running, this fails.
    """
    folder = quote(path)
    if (await shell.run(f"[ -O {folder} ]"))[0]:
        return "absent"
    agents = " ".join(f"{folder}/agents/{pattern}" for pattern in MADE_BY_FLEET["agents"])
    stop = '! sh "$agent/start" check 2>/dev/null || sh "$agent/start" stop'
    has_no_lease = f"""[ -z "$(find "$agent" -maxdepth 1 -name '{IN_USE}-*' -mmin -{LEASE_MINUTES} 2>/dev/null)" ]"""
    # `stop` also fails if its own files vanish, as when another name of this machine is undeployed at the same time.
    # Those files are all gone by the second try.
    check = f"{stop} || {{ sleep 2; {stop}; }}" if is_this_machine else has_no_lease
    if (await shell.run(f"for agent in {agents}; do {check} || exit; done"))[0]:
        raise FleetError(f"an agent in {path} is working for a run", "wait for that run to end, or interrupt it")
    return await _remove(shell, path, "")


async def uninstall_shared(shell: Shell, shared: str) -> Outcome:
    """Removes the files that machines share, unless some machine still has an agent.

    Meanwhile it holds the garbage collection lease, so that a machine that is just being deployed waits.
    """
    root = os.path.dirname(shared)
    if (await shell.run(f"[ -O {quote(shared)} ]"))[0]:
        return "absent"
    lease = quote(f"{shared}/leases/{COLLECTING}-{'0' * 8}.{'0' * 8}.0.{os.urandom(4).hex()}")
    agents = " ".join(f"{quote(root)}/{MACHINE_FOLDER}/agents/{pattern}" for pattern in MADE_BY_FLEET["agents"])
    unless_used = f"""
        touch {lease} 2>/dev/null
        for agent in {agents}; do [ ! -e "$agent" ] || {{ rm -f {lease}; echo {_IN_USE}; exit 0; }}; done
        {{ while [ -e {lease} ]; do touch -c {lease}; sleep 1; done; }} </dev/null >/dev/null 2>&1 &
        trap {quote(f"rm -f {lease}")} EXIT
    """
    return await _remove(shell, shared, unless_used)


async def _remove(shell: Shell, path: str, prelude: str) -> Outcome:
    folder, parent = quote(path), quote(path.rpartition("/")[0])
    steps = [f"sweep {folder}/{name} {quote(' '.join(made))} || exit" for name, made in MADE_BY_FLEET.items()]
    emptied = [*(f"{folder}/{name}" for name in MADE_BY_FLEET), folder, parent]
    steps += [f"sweep {folder} {quote(' '.join(OWN_FILES))}", f"rmdir {' '.join(emptied)} 2>/dev/null; true"]
    status, output = await shell.run("\n".join([_SWEEP, prelude, *steps]), no_timeout=True)
    if status:
        raise FleetError(f"cannot remove {path}", "remove it by hand", last_lines(output))
    if output.strip() == _IN_USE:
        return "in use"
    # Ignore collection leases: they belong to nodes that are being undeployed too, and that will remove the rest.
    _, kept = await shell.run(f"find {folder}/. ! -type d ! -name '{COLLECTING}-*' 2>/dev/null | head -n 1")
    return "left" if kept else "removed"
