"""From what the kernel says to what people call it."""

import pytest

from fleet_agent.host.facts import cgroup_limits, parse_fields
from fleet_coordinator.analysis.facts.cpus import cpu_name, telling_features
from fleet_deploy.installation.survey import System, check_platform
from fleet_proto.errors import FleetError
from fleet_proto.schema.evidence_pb2 import HostFacts


def arm(implementer, part, timer=50.0):
    return f"processor\t: 0\nBogoMIPS\t: {timer}\nCPU implementer\t: {implementer}\nCPU part\t: {part}\n"


def x86(vendor, family, model, stepping=1):
    name = "model name\t: Some(R) Chip(TM) 9000 64-Core Processor CPU @ 2.00GHz"
    return f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n{name}\nstepping\t: {stepping}\n"


@pytest.mark.parametrize(
    ("cpuinfo", "maker", "name"),
    [
        (arm("0x41", "0xd0c", 243.75), "", "Graviton2"),
        (arm("0x41", "0xd0c"), "", "Neoverse N1"),
        (arm("0x41", "0xd0c"), "Google", "Ampere Altra"),
        (arm("0x41", "0xd40", 2100.0), "", "Graviton3"),
        (arm("0x41", "0xd4f"), "Amazon EC2", "Graviton4"),
        (arm("0x41", "0xd4f"), "NVIDIA", "Grace"),
        (arm("0x48", "0xd01"), "Huawei", "Kunpeng 920"),
        (arm("0x70", "0x662"), "", "Phytium FT-2000+"),
        (arm("0x99", "0x123"), "", "Arm 0x99:0x123"),
        (x86("GenuineIntel", 6, 143), "", "Sapphire Rapids"),
        (x86("GenuineIntel", 6, 85, stepping=7), "", "Cascade Lake"),
        (x86("AuthenticAMD", 25, 1), "", "Zen 3"),
        (x86("AuthenticAMD", 25, 17), "", "Zen 4"),
        (x86("GenuineIntel", 6, 254), "", "Some Chip 9000"),
        (x86("AuthenticAMD", 99, 1), "", "Some Chip 9000"),
        ("", "", "x86_64"),
    ],
)
def test_a_cpu_gets_the_name_that_people_know_and_no_guess(cpuinfo, maker, name):
    assert cpu_name(HostFacts(arch="x86_64", cpuinfo=parse_fields(cpuinfo), vendor=maker)) == name


def test_the_features_that_choose_kernels_are_picked_out():
    assert telling_features(HostFacts(cpuinfo={"Features": "fp asimd aes sve svebf16 bf16"})) == [
        "asimd",
        "sve",
        "bf16",
    ]


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "8000", "slurm/job/step/memory.max": "max", "slurm/cpu.max": "250000 100000"},
            (2.5, 8000),
        ),
        (
            "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
            {
                "memory/memory.limit_in_bytes": "9000",
                "cpu,cpuacct/cpu.cfs_quota_us": "50",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
            },
            (0.5, 9000),
        ),
        (
            "4:memory:/\n3:cpu:/\n0::/",
            {
                "memory/memory.limit_in_bytes": str(2**63 - 4096),
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100",
                "cpu.max": "max 100",
            },
            (0, 0),
        ),
    ],
)
def test_the_tightest_cgroup_limit_counts_in_either_version(tmp_path, membership, files, limits):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_limits(tmp_path / "membership", tmp_path) == limits


@pytest.mark.parametrize(
    ("system", "arch", "glibc"), [("FreeBSD", "x86_64", ""), ("Linux", "ppc64le", "2.28"), ("Linux", "x86_64", "2.12")]
)
def test_an_unsupported_platform_is_named(system, arch, glibc):
    with pytest.raises(FleetError, match=f"unsupported platform: this host runs {system} on {arch}"):
        check_platform(System(system, arch, "glibc", glibc))
