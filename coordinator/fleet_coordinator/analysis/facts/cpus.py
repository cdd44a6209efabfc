"""Gives a host's CPU the name that people know, from the /proc/cpuinfo stored with a run.

archspec cannot replace these tables: it detects only the machine that it runs on, and of six real cpuinfo files it
named two chips, gave only the core for Graviton2 and Graviton3, and called Kunpeng 920 and Phytium FT-2000+ "aarch64".
"""

import contextlib
import re

from fleet_proto.schema.evidence_pb2 import HostFacts

# Arm cores, by "CPU implementer" and "CPU part".
_ARM = {
    0x41: {
        0xD03: "Cortex-A53",
        0xD07: "Cortex-A57",
        0xD08: "Cortex-A72",
        0xD0B: "Cortex-A76",
        0xD42: "Cortex-A78AE",
        0xD0C: "Neoverse N1",
        0xD49: "Neoverse N2",
        0xD8E: "Neoverse N3",
        0xD40: "Neoverse V1",
        0xD4F: "Neoverse V2",
        0xD84: "Neoverse V3",
    },
    0x43: {0x0A1: "ThunderX", 0x0AF: "ThunderX2"},
    0x46: {0x001: "A64FX"},
    0x48: {0xD01: "Kunpeng 920", 0xD02: "Kunpeng 920B"},
    0x4E: {0x004: "NVIDIA Carmel"},
    0x70: {0x661: "Phytium FT-1500A", 0x662: "Phytium FT-2000+", 0x663: "Phytium FTC663", 0x862: "Phytium FTC862"},
    0xC0: {0xAC3: "AmpereOne", 0xAC4: "AmpereOne"},
}
# Arm's own cores are in many chips. The machine's maker identifies the chip, or else the timer's rate (BogoMIPS).
_CHIPS_BY_MAKER = {
    "amazon": {
        "Cortex-A72": "Graviton",
        "Neoverse N1": "Graviton2",
        "Neoverse V1": "Graviton3",
        "Neoverse V2": "Graviton4",
    },
    "google": {"Neoverse N1": "Ampere Altra", "Neoverse V2": "Axion"},
    "microsoft": {"Neoverse N1": "Ampere Altra", "Neoverse N2": "Cobalt 100"},
    "alibaba": {"Neoverse N2": "Yitian 710"},
    "nvidia": {"Neoverse V2": "Grace"},
}
_CHIPS_BY_TIMER = {("Neoverse N1", 243): "Graviton2", ("Neoverse V1", 2100): "Graviton3"}

# Intel's generations, by model number within family 6.
_INTEL = {
    45: "Sandy Bridge",
    62: "Ivy Bridge",
    60: "Haswell",
    63: "Haswell",
    79: "Broadwell",
    86: "Broadwell",
    78: "Skylake",
    94: "Skylake",
    106: "Ice Lake",
    108: "Ice Lake",
    126: "Ice Lake",
    140: "Tiger Lake",
    151: "Alder Lake",
    154: "Alder Lake",
    183: "Raptor Lake",
    186: "Raptor Lake",
    170: "Meteor Lake",
    143: "Sapphire Rapids",
    207: "Emerald Rapids",
    173: "Granite Rapids",
    174: "Granite Rapids",
    175: "Sierra Forest",
}
# AMD's generations, by family and then by their first model number. "" starts a range that has no name here.
_AMD = {
    23: {0x00: "Zen", 0x30: "Zen 2"},
    25: {0x00: "Zen 3", 0x10: "Zen 4", 0x20: "Zen 3", 0x60: "Zen 4"},
    26: {0x00: "Zen 5", 0x50: "", 0x60: "Zen 5", 0x80: ""},
}

# The CPU features that decide which kernel BLAS, oneDNN or NumPy chooses.
_TELLING_FEATURES = (
    *("avx", "avx2", "fma", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx_bf16", "amx_int8"),
    *("amx_fp16", "asimd", "asimdhp", "asimddp", "atomics", "sve", "sve2", "bf16", "i8mm", "sme"),
)


def model_name(facts: HostFacts) -> str:
    """Returns the CPU's model name without trade marks or clock rate. For an Arm CPU, returns the core's name."""
    name = re.sub(r"\((R|TM)\)|\bCPU\b|\bProcessor\b|@.*|\d+-Core", "", facts.cpuinfo.get("model name", ""))
    return " ".join(name.split()) if "CPU part" not in facts.cpuinfo else _arm_core(facts)


def cpu_name(facts: HostFacts) -> str:
    """Returns the chip or generation, such as "Graviton3" or "Zen 4", or else the model name or architecture."""
    with contextlib.suppress(ValueError, KeyError):
        return (
            (_arm_chip(facts) if "CPU part" in facts.cpuinfo else _x86_generation(facts))
            or model_name(facts)
            or facts.arch
        )
    return model_name(facts) or facts.arch


def _arm_core(facts: HostFacts) -> str:
    implementer, part = facts.cpuinfo.get("CPU implementer", "?"), facts.cpuinfo["CPU part"]
    with contextlib.suppress(ValueError, KeyError):
        return _ARM[int(implementer, 16)][int(part, 16)]
    return "Apple silicon" if implementer == "0x61" else f"Arm {implementer}:{part}"


def _arm_chip(facts: HostFacts) -> str:
    core, maker = _arm_core(facts), facts.vendor.lower().partition(" ")[0]
    timer = int(float(facts.cpuinfo.get("BogoMIPS", "0")))
    # An emulator's timer rate identifies no chip, but Graviton3 is the only chip with Neoverse V1 cores.
    emulated = "Graviton3" if facts.emulated and core == "Neoverse V1" else ""
    return _CHIPS_BY_MAKER.get(maker, {}).get(core) or _CHIPS_BY_TIMER.get((core, timer), emulated)


def _x86_generation(facts: HostFacts) -> str:
    info = facts.cpuinfo
    family, model = int(info["cpu family"]), int(info["model"])
    if info["vendor_id"] == "GenuineIntel" and family == 6:
        if model == 85:
            stepping = int(info["stepping"])
            return "Skylake" if stepping < 5 else "Cascade Lake" if stepping < 10 else "Cooper Lake"
        return _INTEL.get(model, "")
    if info["vendor_id"] == "AuthenticAMD":
        return next(name for first, name in reversed(_AMD[family].items()) if model >= first)
    return ""


def cpu_features(facts: HostFacts) -> list[str]:
    return (facts.cpuinfo.get("flags") or facts.cpuinfo.get("Features", "")).split()


def telling_features(facts: HostFacts) -> list[str]:
    return [feature for feature in _TELLING_FEATURES if feature in cpu_features(facts)]


def describe_cpu(facts: HostFacts) -> str:
    description = f"{cpu_name(facts)} ×{len(facts.usable_cpus) or facts.cpu_count}"
    return f"{description} (emulated)" if facts.emulated else description
