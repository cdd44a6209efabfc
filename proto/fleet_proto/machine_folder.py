"""The names of all that fleet makes in a machine's folder on a host. `gc` and `undeploy` remove nothing else.

Each is a pattern that a shell and fnmatch read alike. Agents of all versions keep to these names.
"""


def _hex(digits: int) -> str:
    return "[0-9a-f]" * digits


_VERSION, _KEY, _SHA256 = _hex(12), _hex(16), _hex(64)

LOCK_FILE = "upkeep.lock"
# Straight in the machine's folder.
OWN_FILES = (LOCK_FILE, f"libraries-{_VERSION}.*")

# By folder.
MADE_BY_FLEET = {
    "agents": (_VERSION, f"{_VERSION}-{_hex(6)}", f"{_VERSION}.partial-*"),
    "caches": (_KEY,),
    "envs": (_KEY,),
    "files": (_SHA256, "partial-" + "[0-9a-z_]" * 8),
    "pythons": (_KEY, f"{_KEY}.partial*"),
    "runs": (f"{_hex(8)}-[0-9]*",),
    "trash": (_KEY,),
    "uv": ("*-v[0-9]", "*-v[0-9][0-9]", "CACHEDIR.TAG", ".gitignore", ".lock", ".tmp??????"),
    "wheels": (_SHA256,),
}
