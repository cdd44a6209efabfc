"""Names a host's CPU as people know it."""

import re

from fleet_proto.evidence_pb2 import HostFacts

# By the implementer and part of an Arm core.
_ARM_CORES = {
    (0x41, 0xD08): "Cortex-A72",
    (0x41, 0xD0C): "Neoverse N1",
    (0x41, 0xD40): "Neoverse V1",
    (0x41, 0xD49): "Neoverse N2",
    (0x41, 0xD4F): "Neoverse V2",
}


def cpu_name(facts: HostFacts) -> str:
    info = facts.cpuinfo
    if "CPU part" in info:
        core = _ARM_CORES.get((int(info.get("CPU implementer", "0"), 16), int(info["CPU part"], 16)))
        if core:
            return core
    name = re.sub(r"\((R|TM)\)|\bCPU\b|\bProcessor\b|@.*|\d+-Core", "", info.get("model name", ""))
    return " ".join(name.split()) or facts.arch


def describe_cpu(facts: HostFacts) -> str:
    return f"{cpu_name(facts)} ×{len(facts.usable_cpus) or facts.cpu_count}"
