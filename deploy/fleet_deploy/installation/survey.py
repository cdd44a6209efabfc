"""Finds out a host's identity, platform and Python with shell commands, before any agent is there."""

import hashlib
import re
import shlex
from dataclasses import dataclass

from fleet_deploy.shell import Shell
from fleet_proto.errors import FleetError, last_lines

# Every connection runs this script, so for speed it uses only shell built-ins on Linux.
_MACHINE = """
read -r name </proc/sys/kernel/hostname || name=$(uname -n)
read -r id </etc/machine-id
while read -r key user _; do [ "$key" = Uid: ] && break; done </proc/self/status || user=$(id -u)
printf 'name=%s\\nid=%s\\nuser=%s\\nhome=%s\\n' "$name" "$id" "$user" "$HOME"
"""

_SYSTEM = """
printf 'system=%s\\narch=%s\\n' "$(uname -s)" "$(uname -m)"
if glibc=$(getconf GNU_LIBC_VERSION); then echo "glibc=${glibc#* }"; else ls /lib/ld-musl-* && echo musl=yes; fi
"""

# Prints nothing unless this Python can load grpcio, which needs the system's libstdc++.
_CHECK_PYTHON = """
import ctypes, os, sys, zlib
assert sys.implementation.name == "cpython" and sys.version_info >= (3, 7) and sys.abiflags in ("", "m")
ctypes.CDLL("libstdc++.so.6")
print("python=" + os.path.realpath(sys.executable))
print("version=%d.%d" % sys.version_info[:2])
"""

_FIND_PYTHON = f"""
for python in python3 /usr/bin/python3 {" ".join(f"python3.{minor}" for minor in range(15, 6, -1))} python \\
    /usr/libexec/platform-python; do
    "$python" -I -c {shlex.quote(_CHECK_PYTHON)} 2>/dev/null && break
done
"""


@dataclass(frozen=True)
class Machine:
    name: str
    home: str
    user_id: str
    # The name of this machine's own folder. Each machine needs one, since a cluster's nodes share a home.
    key: str


@dataclass(frozen=True)
class System:
    name: str
    arch: str
    libc: str
    # Empty if the host has no `getconf`.
    libc_version: str


def _fields(output: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+)=(.*)$", output, re.MULTILINE))


async def survey_machine(shell: Shell) -> Machine:
    _, output = await shell.run(_MACHINE)
    found = _fields(output)
    if not found.get("name"):
        raise FleetError("the host's shell cannot run `uname`", "check PATH in its login scripts", last_lines(output))
    identity = hashlib.sha256(f"{found['name']} {found['id']}".encode(errors="replace")).hexdigest()[:8]
    short_name = re.sub(r"[^A-Za-z0-9-]", "_", found["name"].partition(".")[0])[:24]
    return Machine(found["name"], found["home"], found["user"], key=f"{short_name}-{identity}")


async def survey_system(shell: Shell) -> System:
    found = _fields((await shell.run(_SYSTEM))[1])
    system = System(
        found.get("system") or "an unknown system",
        found.get("arch", ""),
        "musl" if "musl" in found else "glibc",
        found.get("glibc", ""),
    )
    check_platform(system)
    return system


def check_platform(system: System) -> None:
    glibc = [int(part) for part in re.findall(r"\d+", system.libc_version)]
    if system.name != "Linux" or system.arch not in ("x86_64", "aarch64") or [] < glibc < [2, 17]:
        libc = f" with glibc {system.libc_version}" if glibc else ""
        raise FleetError(
            f"unsupported platform: this host runs {system.name} on {system.arch}{libc}",
            "choose a host that runs Linux on x86_64 or aarch64, with glibc 2.17 or later",
        )


async def survey_python(shell: Shell) -> tuple[str, str] | None:
    """Returns the version (as "3.9") and the path of an interpreter that can run the agent, or None."""
    found = _fields((await shell.run(_FIND_PYTHON))[1])
    return (found["version"], found["python"]) if "version" in found else None
