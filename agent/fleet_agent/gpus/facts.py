"""Collects a host's GPU facts, and uses them to explain a trial that failed for lack of a usable GPU."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Mapping

from fleet_agent.gpus import smi
from fleet_proto.schema.evidence_pb2 import Gpu, HostFacts, Problem

_DEVICES = ("/dev/nvidia[0-9]*", "/dev/kfd", "/dev/dxg", "/dev/nvgpu", "/dev/nvhost-gpu")
_CUDA_UNUSABLE = re.compile(
    r"no (NVIDIA driver|CUDA(-capable)? (GPUs?|devices?))|driver (on your system )?is too old|"
    r"driver version is insufficient"
    r"|(CUDA_ERROR_|cudaError)(NO_DEVICE|NoDevice|InsufficientDriver)|libcuda\.so\S*: cannot open|"
    r"invalid device ordinal"
    r"|forward compatibility was attempted|unsupported display driver|unsupported toolchain",
    re.IGNORECASE,
)


def gpu_facts(variables: Mapping[str, str]) -> HostFacts:
    facts = smi.query(variables)
    facts.lacks_gpu = not (facts.gpus or any(map(glob.glob, _DEVICES)))
    links = _links(variables) if len(facts.gpus) > 1 else {}
    for gpu in facts.gpus:
        gpu.MergeFrom(links.get(gpu.pci_address, Gpu()))
        with contextlib.suppress(OSError, ValueError):
            gpu.numa_node = int(Path("/sys/bus/pci/devices", gpu.pci_address, "numa_node").read_text())
    return facts


def _links(variables: Mapping[str, str]) -> dict[str, Gpu]:
    env = {**variables, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONHOME": ""}
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        command = [sys.executable, "-s", "-m", "fleet_agent.gpus.links"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=15, env=env, cwd="/")
        return {address: Gpu(**fields) for address, fields in json.loads(done.stdout).items()}
    return {}


def add_reason(problem: Problem, variables: Mapping[str, str]) -> None:
    """If a trial failed with a CUDA error, adds to `problem` what GPUs and driver the host has, and a hint."""
    output = " ".join([problem.message, *problem.last_lines])
    if "not compiled with CUDA" in output or "built without CUDA" in output:
        problem.hint = "this torch is a CPU build: give this host a CUDA one, with `wheel`, `requirements` or `inherit`"
    elif _CUDA_UNUSABLE.search(output):
        facts = smi.query(variables)
        if not facts.gpus:
            problem.message += "; this host has no usable NVIDIA GPU"
            if facts.gpu_problem:
                problem.message += f": {facts.gpu_problem}"
            problem.hint = "keep this variant to the hosts that have one with `only`, or ask the scheduler for a GPU"
        elif re.search("old|insufficient|compatib|unsupported", output, re.IGNORECASE):
            problem.message += f"; this host's driver is {facts.gpu_driver}, which runs CUDA up to {facts.cuda_version}"
            problem.hint = f"take a build for CUDA {facts.cuda_version} or earlier, or have the driver upgraded"
        else:
            visible = variables.get("CUDA_VISIBLE_DEVICES", "unset")
            problem.hint = f"nvidia-smi lists {len(facts.gpus)} here, and CUDA_VISIBLE_DEVICES is {visible!r}"
