"""The names of all that fleet makes on a host. `gc` and `undeploy` remove nothing else.

Each machine has a folder, and beside those lies one that all of them share. The first release had no shared folder, and
kept everything in the machine's. Each name is a pattern that a shell and fnmatch read alike.
"""


def _hex(digits: int) -> str:
    return "[0-9a-f]" * digits


_VERSION, _KEY, _SHA256 = _hex(12), _hex(16), _hex(64)

SHARED_FOLDER = "shared"
MACHINE_FOLDER = f"*-{_hex(8)}"

# What follows a lease's purpose in its file's name: its holder's machine, pid namespace and pid, and a random number.
LEASE = f"-{_hex(8)}.{_hex(8)}.[0-9]*.{_hex(8)}"
# A lease that has not been touched for this long is dead.
LEASE_MINUTES = 1
# The purposes of a running agent's lease, in its version's folder, and of the lease of whoever removes shared files.
IN_USE, COLLECTING = "in-use", "collecting"

# The first release's agents lock it while they reserve or collect.
LOCK_FILE = "upkeep.lock"
# Straight in a machine's folder.
OWN_FILES = (LOCK_FILE, f"libraries-{_VERSION}.*")

# By folder, in a machine's folder or the shared one.
MADE_BY_FLEET = {
    "agents": (_VERSION, f"{_VERSION}-{_hex(6)}", f"{_VERSION}.partial-*"),
    "caches": (_KEY,),
    "envs": (_KEY, f"{_KEY}-{_hex(8)}"),
    "files": (_SHA256, "partial-" + "[0-9a-z_]" * 8, f"partial{LEASE}"),
    "pythons": (_KEY, f"{_KEY}.partial*"),
    "runs": (f"{_hex(8)}-[0-9]*",),
    "trash": (_KEY,),
    "uv": (f"platform-{_hex(8)}", "*-v[0-9]", "*-v[0-9][0-9]", "CACHEDIR.TAG", ".gitignore", ".lock", ".tmp??????"),
    "wheels": (_SHA256,),
    # Last, since whoever removes all of these holds one.
    "leases": (f"*{LEASE}",),
}
