"""Reads the GPUs' current state from the XML of `nvidia-smi -q -x`, whose tags differ between driver versions."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
from typing import TYPE_CHECKING, Iterator, Mapping

from fleet_proto.errors import as_text, last_lines
from fleet_proto.schema.evidence_pb2 import Gpu, HostFacts

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# Without persistence mode, nvidia-smi takes seconds for each GPU.
_TIMEOUT_SECONDS = 30
_MODES = {"persistence": "persistence_mode", "compute": "compute_mode", "ecc": "*/current_ecc", "mig": "*/current_mig"}


def find_program(name: str, variables: Mapping[str, str]) -> str | None:
    usual = "/usr/bin:/usr/local/cuda/bin:/usr/local/nvidia/bin:/usr/lib/wsl/lib"
    return shutil.which(name, path=f"{variables.get('PATH', os.defpath)}:{usual}")


def query(variables: Mapping[str, str]) -> HostFacts:
    """Runs nvidia-smi, and returns host facts in which only the GPU fields are set."""
    program = find_program("nvidia-smi", variables)
    if program is None:
        return HostFacts()
    try:
        done = subprocess.run(
            [program, "-q", "-x"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            env=variables,
        )
    except subprocess.TimeoutExpired:
        return HostFacts(gpu_problem=f"nvidia-smi gave no answer in {_TIMEOUT_SECONDS} s")
    except OSError as error:
        return HostFacts(gpu_problem=f"nvidia-smi could not be started: {error.strerror}")
    facts = parse(done.stdout)
    if not facts.gpus:
        output = last_lines((done.stdout + done.stderr).decode(errors="replace"), 2)
        facts.gpu_problem = as_text(" ".join(output)) if done.returncode and output else "nvidia-smi lists no GPU"
    return facts


async def gpus_now(variables: Mapping[str, str]) -> list[Gpu]:
    if find_program("nvidia-smi", variables) is None:
        return []
    return list((await asyncio.get_event_loop().run_in_executor(None, query, variables)).gpus)


def parse(xml: bytes) -> HostFacts:
    from xml.etree import ElementTree

    with contextlib.suppress(ElementTree.ParseError, ValueError):
        root = ElementTree.fromstring(xml[xml.find(b"<nvidia_smi_log") :])
        return HostFacts(
            gpus=map(_gpu, root.findall("gpu")),
            gpu_driver=_version(root, "kmd_version", "driver_version"),
            cuda_version=_version(root, "cuda_umd_version", "cuda_version"),
        )
    return HostFacts()


def _text(element: Element, *paths: str) -> str:
    """Returns the text at the first path that has a real value, and not a placeholder such as "N/A"."""
    texts = ((element.findtext(path) or "").strip() for path in paths)
    return next((text for text in texts if text and not re.match(r"N/A|\[|Unknown|Requested func|Insuff", text)), "")


def _version(root: Element, *paths: str) -> str:
    """A deprecated tag may have a notice after its value, or in place of it, so only leading digits count."""
    found = (re.match(r"\d+(\.\d+)*", _text(root, path)) for path in paths)
    return next((version.group() for version in found if version), "")


def _number(element: Element, *paths: str) -> float:
    found = re.match(r"\d{1,15}(\.\d+)?", _text(element, *paths))
    return float(found.group()) if found else 0


def _reasons(gpu: Element, suffix: str) -> Iterator[tuple[str, Element]]:
    for group in (f"clocks_event_reasons{suffix}", f"clocks_throttle_reasons{suffix}"):
        for reason in gpu.findall(f"{group}/*"):
            yield re.sub(r"^clocks_(event|throttle)_reasons?_(counters_)?", "", reason.tag), reason


def _gpu(gpu: Element) -> Gpu:
    def power(*names: str) -> float:
        return _number(gpu, *(f"{group}power_readings/{name}" for group in ("gpu_", "") for name in names))

    return Gpu(
        name=_text(gpu, "product_name"),
        uuid=_text(gpu, "uuid"),
        pci_address=_text(gpu, "pci/pci_bus_id").lower()[-12:],
        memory_bytes=int(_number(gpu, "fb_memory_usage/total")) << 20,
        used_bytes=int(_number(gpu, "fb_memory_usage/used")) << 20,
        # Count only compute processes. A display server and CUDA's MPS server are always there, and do no work.
        processes=sum(
            "C" in _text(process, "type") and "mps-server" not in _text(process, "process_name")
            for process in gpu.findall("processes/process_info")
        ),
        clock_mhz=int(_number(gpu, "clocks/sm_clock")),
        max_clock_mhz=int(_number(gpu, "max_clocks/sm_clock")),
        application_clock_mhz=int(_number(gpu, "applications_clocks/graphics_clock")),
        max_memory_clock_mhz=int(_number(gpu, "max_clocks/mem_clock")),
        power_limit_watts=power("current_power_limit", "enforced_power_limit", "power_limit"),
        default_power_watts=power("default_power_limit"),
        throttling=[name for name, reason in _reasons(gpu, "") if _text(reason, ".") == "Active"],
        throttled_seconds={name: _number(reason, ".") / 1e6 for name, reason in _reasons(gpu, "_counters")},
        modes={name: _text(gpu, path) for name, path in _MODES.items() if _text(gpu, path)},
        pcie_generation=int(_number(gpu, ".//max_link_gen")),
        pcie_width=int(_number(gpu, ".//current_link_width")),
    )
