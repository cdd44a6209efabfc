"""Takes a machine's agents and their files off a host."""

from shlex import quote
from typing import Literal

from fleet_deploy.shell import Shell
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.machine_folder import MADE_BY_FLEET, OWN_FILES

# `sweep FOLDER PATTERNS` removes what fits in FOLDER, in batches that fit on a command line.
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


async def uninstall(shell: Shell, machine_folder: str, is_this_machine: bool) -> Literal["absent", "removed", "left"]:
    """Stops a machine's agents of every version, and removes all that they stored. Any other file keeps its folder.

    Another machine's folder is one that a scheduler's node left in a shared home. Only its locks tell if it is in use.
    """
    folder, parent = quote(machine_folder), quote(machine_folder.rpartition("/")[0])
    if (await shell.run(f"[ -O {folder} ]"))[0]:
        return "absent"
    agents = " ".join(f"{folder}/agents/{pattern}" for pattern in MADE_BY_FLEET["agents"])
    stop = '! sh "$agent/start" check 2>/dev/null || sh "$agent/start" stop'
    look = '! command -v flock || [ ! -e "$agent/in-use.lock" ] || flock -n "$agent/in-use.lock" true'
    if (await shell.run(f"for agent in {agents}; do {stop if is_this_machine else look} || exit; done"))[0]:
        raise FleetError(
            f"an agent in {machine_folder} is working for a run", "wait for that run to end, or interrupt it"
        )
    steps = [f"sweep {folder}/{name} {quote(' '.join(made))} || exit" for name, made in MADE_BY_FLEET.items()]
    emptied = [*(f"{folder}/{name}" for name in MADE_BY_FLEET), folder, parent]
    steps += [f"sweep {folder} {quote(' '.join(OWN_FILES))}", f"rmdir {' '.join(emptied)} 2>/dev/null; true"]
    status, output = await shell.run(_SWEEP + "\n".join(steps), patient=True)
    if status:
        raise FleetError(f"cannot remove {machine_folder}", "remove it by hand", last_lines(output))
    return "removed" if (await shell.run(f"[ -e {folder} ]"))[0] else "left"
