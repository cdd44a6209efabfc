"""What a shell can learn of a host before an agent is there."""

from __future__ import annotations

import hashlib
import re
import shlex
from dataclasses import dataclass

from fleet_deploy.bundle import Platform
from fleet_deploy.shell import Shell
from fleet_proto.errors import FleetError, last_lines

_MACHINE = """
printf 'system=%s\\narch=%s\\nname=%s\\nhome=%s\\n' "$(uname -s)" "$(uname -m)" "$(uname -n)" "$HOME"
read -r id </etc/machine-id && echo "id=$id"
true
"""

_FIT_FOR_THE_AGENT = """
import ctypes, glob, os, sys, zlib
assert sys.implementation.name == "cpython" and sys.version_info >= (3, 7) and sys.abiflags in ("", "m")
print("python=" + os.path.realpath(sys.executable))
print("version=%d.%d" % sys.version_info[:2])
print("libc=" + ("glibc" if "CS_GNU_LIBC_VERSION" in os.confstr_names else "musl"))
"""

_PYTHON = f"""
for python in python3 /usr/bin/python3 {" ".join(f"python3.{minor}" for minor in range(15, 6, -1))} python \\
    /usr/libexec/platform-python; do
    "$python" -I -c {shlex.quote(_FIT_FOR_THE_AGENT)} 2>/dev/null && break
done
"""


@dataclass(frozen=True)
class Machine:
    system: str
    arch: str
    home: str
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
    name = re.sub(r"[^A-Za-z0-9-]", "_", found["name"].partition(".")[0])[:24]
    return Machine(found["system"], found["arch"], found["home"], f"{name}-{identity}")


async def survey_python(shell: Shell, machine: Machine) -> tuple[str, Platform]:
    """The path of an interpreter that can run the agent, and the platform to assemble it for."""
    if machine.system != "Linux" or machine.arch not in ("x86_64", "aarch64"):
        raise FleetError(
            f"unsupported platform: this host runs {machine.system} on {machine.arch}",
            "a host must run Linux on x86_64 or aarch64",
        )
    found = _fields((await shell.run(_PYTHON))[1])
    if "libc" not in found:
        raise FleetError("this host has no Python 3.7 or later on its PATH", "install one there, for the agent")
    return found["python"], Platform(machine.arch, found["libc"], found["version"])
