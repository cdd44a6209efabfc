"""The CPU and memory limits of this process's cgroups, under cgroup v1 or v2."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

# cgroup v1 says "no limit" with a huge number.
_UNLIMITED = 1 << 60


@dataclass(frozen=True)
class Limits:
    """In either field, 0 means no limit."""

    cpus: float
    memory_bytes: int


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _numbers(*paths: Path) -> list[int]:
    return [int(word) for path in paths for word in _words(path) if word.isdigit()]


def limits(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> Limits:
    """Returns the tightest limits of this process's cgroups and their ancestors, whose limits apply too."""
    cpus, memory = [], []
    for line in _words(membership):
        _, controllers, group = [*line.split(":", 2), "", ""][:3]
        own = Path(group.lstrip("/"))
        # In a container the path may be the outer host's, and then only the root of the mount exists.
        for folder in (root / controllers / part for part in (own, *own.parents)):
            quota = _numbers(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
            if len(quota) == 2:
                cpus.append(quota[0] / quota[1])
            memory += [n for n in _numbers(folder / "memory.max", folder / "memory.limit_in_bytes") if n < _UNLIMITED]
    return Limits(min(cpus, default=0), min(memory, default=0))
