"""What a shell can learn of a host before an agent is there."""

from __future__ import annotations

import hashlib
import re
import shlex
from dataclasses import dataclass

from fleet_deploy.shell import Shell
from fleet_proto.errors import FleetError, last_lines

_MACHINE = """
printf 'system=%s\\narch=%s\\nname=%s\\nhome=%s\\n' "$(uname -s)" "$(uname -m)" "$(uname -n)" "$HOME"
echo "user=$(id -u)"
read -r id </etc/machine-id && echo "id=$id"
if glibc=$(getconf GNU_LIBC_VERSION); then echo "glibc=${glibc#* }"; else ls /lib/ld-musl-* && echo musl=yes; fi
"""

# Prints nothing unless grpcio will load, which takes libstdc++ from the system.
_FIT_FOR_THE_AGENT = """
import ctypes, os, sys, zlib
assert sys.implementation.name == "cpython" and sys.version_info >= (3, 7) and sys.abiflags in ("", "m")
ctypes.CDLL("libstdc++.so.6")
print("python=" + os.path.realpath(sys.executable))
print("version=%d.%d" % sys.version_info[:2])
"""

_PYTHON = f"""
for python in python3 /usr/bin/python3 {" ".join(f"python3.{minor}" for minor in range(15, 6, -1))} python \\
    /usr/libexec/platform-python; do
    "$python" -I -c {shlex.quote(_FIT_FOR_THE_AGENT)} 2>/dev/null && break
done
"""


@dataclass(frozen=True)
class Machine:
    name: str
    system: str
    arch: str
    libc: str
    # Empty where the host has no getconf.
    libc_version: str
    home: str
    user_id: str
    # Names this machine's folder, since the hosts of a cluster share one home.
    key: str


def _fields(output: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+)=(.*)$", output, re.MULTILINE))


async def survey_machine(shell: Shell) -> Machine:
    _, output = await shell.run(_MACHINE)
    found = _fields(output)
    if not found.get("system"):
        raise FleetError("the host's shell cannot run `uname`", "check PATH in its login scripts", last_lines(output))
    identity = hashlib.sha256(f"{found['name']} {found.get('id')}".encode(errors="replace")).hexdigest()[:8]
    return Machine(
        name=found["name"],
        system=found["system"],
        arch=found["arch"],
        libc="musl" if "musl" in found else "glibc",
        libc_version=found.get("glibc", ""),
        home=found["home"],
        user_id=found["user"],
        key=re.sub(r"[^A-Za-z0-9-]", "_", found["name"].partition(".")[0])[:24] + f"-{identity}",
    )


def check_platform(machine: Machine) -> None:
    glibc = [int(part) for part in re.findall(r"\d+", machine.libc_version)]
    if machine.system != "Linux" or machine.arch not in ("x86_64", "aarch64") or [] < glibc < [2, 17]:
        libc = f" with glibc {machine.libc_version}" if glibc else ""
        raise FleetError(
            f"unsupported platform: this host runs {machine.system} on {machine.arch}{libc}",
            "choose a host that runs Linux on x86_64 or aarch64, with glibc 2.17 or later",
        )


async def survey_python(shell: Shell) -> tuple[str, str] | None:
    """The minor version and the path of an interpreter that can run the agent."""
    found = _fields((await shell.run(_PYTHON))[1])
    return (found["version"], found["python"]) if "version" in found else None
