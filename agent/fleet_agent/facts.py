"""Raw facts about this host."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re
import subprocess
import sys

from fleet_agent.logins import Login
from fleet_proto.evidence_pb2 import HostFacts


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id")


def parse_cpuinfo(text: str) -> dict[str, str]:
    """The first value of each key: those of the first processor, and any that stand once for the whole machine."""
    fields: dict[str, str] = {}
    for line in text.splitlines():
        key, colon, value = line.partition(":")
        if colon:
            fields.setdefault(key.strip(), value.strip())
    return fields


def _cpuinfo() -> dict[str, str]:
    if sys.platform == "darwin":
        name = subprocess.run(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True, text=True)
        return {"model name": name.stdout.strip()}
    return parse_cpuinfo(_read("/proc/cpuinfo"))


def _libc() -> tuple[str, str]:
    if sys.platform == "darwin":
        return "macos", platform.mac_ver()[0]
    with contextlib.suppress(ValueError, OSError):
        name, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()
        return name, version
    return ("musl", "1.2") if glob.glob("/lib/ld-musl-*") else ("", "")


def host_facts(login: Login) -> HostFacts:
    system = os.uname()
    libc, libc_version = _libc()
    distribution = re.search(r'^PRETTY_NAME="?([^"\n]*)', _read("/etc/os-release"), re.MULTILINE)
    return HostFacts(
        hostname=system.nodename,
        boot_id=boot_id(),
        system=system.sysname,
        arch={"arm64": "aarch64", "amd64": "x86_64"}.get(system.machine, system.machine),
        kernel=system.release,
        distribution=distribution.group(1) if distribution else "",
        libc=libc,
        libc_version=libc_version,
        cpuinfo=_cpuinfo(),
        cpu_count=os.cpu_count() or 0,
        usable_cpus=login.cpus,
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        vendor=_read("/sys/class/dmi/id/sys_vendor"),
    )
