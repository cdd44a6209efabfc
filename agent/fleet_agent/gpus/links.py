"""Prints, as JSON, each GPU's number of NVLinks and how it is connected to the other GPUs.

The agent runs this module as a subprocess, since NVIDIA's management library can hang or crash on a faulty GPU.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

_MOST_LINKS = 36
# The values of NVML's nvmlGpuTopologyLevel_t.
_PATHS = {0: "one board", 10: "a PCIe switch", 20: "PCIe switches", 30: "a host bridge", 40: "one NUMA node"}


def _address(info: Any) -> str:
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0"


def _far_ends(nvml: Any, gpu: Any) -> list[str]:
    """Returns the PCI address at the other end of each active NVLink, or "a switch" if NVML gives none."""
    ends = []
    for link in range(_MOST_LINKS):
        with contextlib.suppress(nvml.NVMLError):
            if nvml.nvmlDeviceGetNvLinkState(gpu, link):
                ends.append("a switch")
                ends[-1] = _address(nvml.nvmlDeviceGetNvLinkRemotePciInfo(gpu, link))
    return ends


def main() -> None:
    import pynvml as nvml

    nvml.nvmlInit()
    handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
    gpus = {_address(nvml.nvmlDeviceGetPciInfo(gpu)): gpu for gpu in handles}
    ends = {address: _far_ends(nvml, gpu) for address, gpu in gpus.items()}
    switched = {address: sum(end not in gpus for end in found) for address, found in ends.items()}

    def path(one: str, other: str) -> str:
        if other in ends[one]:
            return f"NVLink ×{ends[one].count(other)}"
        if switched[one] and switched[other]:
            return f"NVSwitch ×{min(switched[one], switched[other])}"
        with contextlib.suppress(nvml.NVMLError):
            return _PATHS.get(
                nvml.nvmlDeviceGetTopologyCommonAncestor(gpus[one], gpus[other]), "the link between sockets"
            )
        return "an unknown path"

    links = {one: {"nvlinks": len(ends[one]), "peers": {o: path(one, o) for o in gpus if o != one}} for one in gpus}
    print(json.dumps(links))


if __name__ == "__main__":
    main()
