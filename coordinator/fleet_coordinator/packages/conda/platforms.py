"""A host as conda sees it: its subdir, and its virtual packages."""

import os
import re
from dataclasses import dataclass
from typing import Self

from fleet_deploy.conda.packages import SUBDIRS
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import HostFacts

# The CPU flags that each level of x86-64 adds, as Linux names them.
_LEVELS = {
    "x86_64_v2": {"cx16", "popcnt", "sse4_1", "sse4_2", "ssse3"},
    "x86_64_v3": {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"},
    "x86_64_v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}


@dataclass(frozen=True)
class CondaPlatform:
    subdir: str
    # The version and build string of each virtual package.
    virtual: dict[str, tuple[str, str]]

    @classmethod
    def of(cls, facts: HostFacts) -> Self:
        if (facts.libc, facts.arch) not in SUBDIRS:
            hint = "keep this variant off the host with `only`"
            raise FleetError(f"conda has no packages for {facts.arch} with {facts.libc}", hint)
        versions = {"unix": "0", "cuda": facts.cuda_version}
        if facts.libc == "macos":
            versions["osx"] = facts.libc_version
        else:
            versions |= {"glibc": facts.libc_version, "linux": re.sub(r"[^\d.].*", "", facts.kernel).strip(".") or "0"}
        versions = {name: os.environ.get(f"CONDA_OVERRIDE_{name.upper()}", own) for name, own in versions.items()}
        virtual = {f"__{name}": (version, "0") for name, version in versions.items() if version}
        return cls(SUBDIRS[facts.libc, facts.arch], virtual | {"__archspec": ("1", _microarchitecture(facts))})


def _microarchitecture(facts: HostFacts) -> str:
    name, flags = facts.arch, set(facts.cpuinfo.get("flags", "").split())
    for level, needed in _LEVELS.items():
        if not needed <= flags:
            break
        name = level
    return name
