"""Finds out a host's identity, platform and Python, and checks its folder for agents, using only shell commands."""

import hashlib
import os
import re
from dataclasses import dataclass
from shlex import quote

from fleet_deploy.shell import Shell
from fleet_proto.errors import FleetError, last_lines
from fleet_proto.schema.records_pb2 import SavedHost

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
    "$python" -I -c {quote(_CHECK_PYTHON)} 2>/dev/null && break
done
"""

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
