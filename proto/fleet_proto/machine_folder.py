"""The names of all files and folders that fleet makes on a host. `gc` and `undeploy` remove nothing else.

Each machine has a folder, and one shared folder lies beside those. The first release kept everything in the machine's
folder, so both places are cleaned. Each name is a pattern that means the same to a shell and to fnmatch.
"""


def _hex(digits: int) -> str:
    return "[0-9a-f]" * digits


_VERSION, _KEY, _SHA256 = _hex(12), _hex(16), _hex(64)

SHARED_FOLDER = "shared"
MACHINE_FOLDER = f"*-{_hex(8)}"

# A lease file's name is its purpose plus this suffix: the holder's machine, PID namespace and PID, and a random number.
LEASE = f"-{_hex(8)}.{_hex(8)}.[0-9]*.{_hex(8)}"
# A lease that has not been touched for this long is dead.
LEASE_MINUTES = 1
# The purpose of the lease that a running agent holds in its version's folder.
IN_USE = "in-use"
# The purpose of the lease that `gc` and `undeploy` hold while they remove shared files.
COLLECTING = "collecting"

# The files directly in a machine's folder. Only the first release made the lock file.
OWN_FILES = ("upkeep.lock", f"libraries-{_VERSION}.*")

# The entries of each sub-folder of a machine's folder, or of the shared one.
MADE_BY_FLEET = {
    "agents": (_VERSION, f"{_VERSION}-{_hex(6)}", f"{_VERSION}.partial-*"),
    "building": (_KEY,),
    "builds": (_KEY, f"{_KEY}.partial-*"),
    "caches": (_KEY,),
    "envs": (_KEY, f"{_KEY}-{_hex(8)}"),
    "files": (_SHA256, "partial-" + "[0-9a-z_]" * 8, f"partial{LEASE}"),
    "parts": (_KEY, f"{_KEY}-partial-*"),
    "pythons": (_KEY, f"{_KEY}.partial*"),
    "runs": (f"{_hex(8)}-[0-9]*",),
    "sources": (_KEY,),
    "trash": (_KEY,),
    "uv": (f"platform-{_hex(8)}", "*-v[0-9]", "*-v[0-9][0-9]", "CACHEDIR.TAG", ".gitignore", ".lock", ".tmp??????"),
    "wheels": (_SHA256,),
    # This comes last, since `undeploy` holds a lease while it removes the entries in this order.
    "leases": (f"*{LEASE}",),
}
