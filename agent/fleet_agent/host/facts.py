"""Raw facts about this host."""

from __future__ import annotations

import contextlib
import functools
import glob
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from fleet_agent.host.logins import Login
from fleet_proto.schema.evidence_pb2 import HostFacts

_CPUS = "/sys/devices/system/cpu"
# cgroup v1 says "no limit" with a huge number.
_UNLIMITED = 1 << 60


def read_text(path: Path | str) -> str:
    """Returns the stripped text of a system file, or "" if it cannot be read."""
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id")


def parse_fields(text: str) -> dict[str, str]:
    """Parses the `key: value` lines of a /proc file. The first value wins, so cpuinfo gives the first processor."""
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
    return parse_fields(read_text("/proc/cpuinfo"))


def _libc() -> tuple[str, str]:
    if sys.platform == "darwin":
        return "macos", _macos_version()
    with contextlib.suppress(ValueError, OSError):
        name, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()
        return name, version
    return ("musl", "1.2") if glob.glob("/lib/ld-musl-*") else ("", "")


def _macos_version() -> str:
    """Returns the real version. A Python built for an old macOS is told 10.16, so then `sw_vers` is asked."""
    version = platform.mac_ver()[0]
    if version == "10.16":
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            variables = {**os.environ, "SYSTEM_VERSION_COMPAT": "0"}
            return subprocess.check_output(["sw_vers", "-productVersion"], env=variables, text=True).strip()
    return version


def _distribution() -> str:
    found = re.search(r'^PRETTY_NAME="?([^"\n]*)', read_text("/etc/os-release"), re.MULTILINE)
    return found.group(1) if found else ""


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


@functools.lru_cache(maxsize=None)
def platform_key() -> str:
    """Returns a key that is equal on machines that can run one another's environments."""
    return short_hash(" ".join([os.uname().machine, *_libc(), _distribution()]))


def cpu_kind() -> list[str]:
    """Returns what tells one kind of CPU from another: its model and its features."""
    return [
        value for key, value in sorted(_cpuinfo().items()) if key in ("model name", "flags", "CPU part", "Features")
    ]


def _numbers(*paths: Path) -> list[int]:
    return [int(word) for path in paths for word in read_text(path).split() if word.isdigit()]


def cgroup_limits(membership: str = "/proc/self/cgroup", root: Path = Path("/sys/fs/cgroup")) -> tuple[float, int]:
    """Returns the tightest CPU and memory limits of this process's cgroups and their ancestors; 0 for no limit."""
    cpus, memory = [], []
    for line in read_text(membership).split():
        _, controllers, group = [*line.split(":", 2), "", ""][:3]
        own = Path(group.lstrip("/"))
        # In a container the path may be the outer host's, and then only the root of the mount exists.
        for folder in (root / controllers / part for part in (own, *own.parents)):
            quota = _numbers(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
            if len(quota) == 2:
                cpus.append(quota[0] / quota[1])
            memory += [n for n in _numbers(folder / "memory.max", folder / "memory.limit_in_bytes") if n < _UNLIMITED]
    return min(cpus, default=0), min(memory, default=0)


def _meminfo(key: str) -> int:
    """Returns a value of /proc/meminfo: a size in bytes, or a plain count."""
    number, _, unit = parse_fields(read_text("/proc/meminfo")).get(key, "0").partition(" ")
    return int(number) * (1024 if unit else 1)


def available_memory() -> int:
    """Returns the bytes that a trial could use before the host or the agent's cgroup runs out, or 0 if unknown."""
    available = _meminfo("MemAvailable") or _meminfo("MemFree") + _meminfo("Cached")
    _, limit = cgroup_limits()
    return min(filter(None, [available, limit]), default=0)


def _topology() -> tuple[int, int]:
    """Returns the numbers of physical cores and of sockets."""
    folders = glob.glob(f"{_CPUS}/cpu[0-9]*/topology")
    cores = {read_text(f"{folder}/thread_siblings_list") for folder in folders}
    return len(cores), len({read_text(f"{folder}/physical_package_id") for folder in folders})


def _is_emulated(arch: str, cpuinfo: dict[str, str]) -> bool:
    """Detects qemu and Rosetta. qemu-user fakes uname, cpuinfo and /proc/self/exe, but not the two paths read here."""
    emulator = ""
    with contextlib.suppress(OSError):
        emulator = os.path.basename(os.readlink(f"/proc/self/task/{os.getpid()}/exe"))
    return (
        read_text("/proc/sys/kernel/arch") not in ("", arch)
        or emulator.startswith(("qemu-", "rosetta"))
        or "QEMU TCG" in cpuinfo.get("model name", "")
    )


def host_facts(login: Login, folder: Path) -> HostFacts:
    system, cpuinfo = os.uname(), _cpuinfo()
    cgroup_cpus, cgroup_memory_bytes = cgroup_limits()
    libc, libc_version = _libc()
    cores, sockets = _topology()
    huge_pages = re.search(r"\[(\w+)\]", read_text("/sys/kernel/mm/transparent_hugepage/enabled"))
    nodes = sorted(glob.glob("/sys/devices/system/node/node[0-9]*"), key=lambda path: (len(path), path))
    status = parse_fields(read_text("/proc/self/status"))
    return HostFacts(
        hostname=system.nodename,
        boot_id=boot_id(),
        system=system.sysname,
        arch={"arm64": "aarch64", "amd64": "x86_64"}.get(system.machine, system.machine),
        kernel=system.release,
        distribution=_distribution(),
        libc=libc,
        libc_version=libc_version,
        cpuinfo=cpuinfo,
        cpu_count=os.cpu_count() or 0,
        usable_cpus=login.cpus,
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        vendor=read_text("/sys/class/dmi/id/sys_vendor"),
        cores=cores,
        sockets=sockets,
        numa_nodes=[read_text(f"{node}/cpulist") for node in nodes],
        cgroup_cpus=cgroup_cpus,
        cgroup_memory_bytes=cgroup_memory_bytes,
        page_bytes=os.sysconf("SC_PAGE_SIZE"),
        transparent_huge_pages=huge_pages.group(1) if huge_pages else "",
        reserved_huge_page_bytes=_meminfo("HugePages_Total") * _meminfo("Hugepagesize"),
        governors=sorted({read_text(path) for path in glob.glob(f"{_CPUS}/cpu[0-9]*/cpufreq/scaling_governor")} - {""}),
        process_flags={key: value for key, value in status.items() if key.startswith(("Seccomp", "Speculation"))},
        mitigations={os.path.basename(path): read_text(path) for path in glob.glob(f"{_CPUS}/vulnerabilities/*")},
        emulated=_is_emulated(system.machine, cpuinfo),
        load=os.getloadavg()[0],
        free_bytes=shutil.disk_usage(folder).free,
    )
