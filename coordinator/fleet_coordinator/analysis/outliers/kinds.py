"""Sorts a run's hosts into kinds, by their hardware alone.

All that an administrator can change, such as a governor, a quota or the CPUs that are online, is left out of a kind.
A host with such a change must stay among its peers, to be compared with them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_coordinator.analysis.facts.cpus import cpu_name, model_name
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.evidence.runs import RunEvidence

# Among fewer hosts, the median says too little of what is usual.
FEWEST_HOSTS = 5


@dataclass(frozen=True)
class HostKind:
    # Its CPU, and its GPUs if the run used any.
    name: str
    hosts: list[str]


def kinds_of(evidence: RunEvidence, cells: Sequence[CellEvidence]) -> list[HostKind]:
    """Returns the kinds that have enough timed hosts for a median host. A pool's hosts are never compared."""
    timed = {known.cell.host for known in cells if known.trials}
    uses_gpu = any(known.described.uses_gpu for known in cells)
    hosts: dict[tuple[object, ...], list[str]] = {}
    names: dict[tuple[object, ...], str] = {}
    for name, host in evidence.hosts.items():
        if name in timed and host.welcome and not evidence.run.is_pool:
            facts = host.welcome.facts
            gpus = sorted({gpu.name.removeprefix("NVIDIA ") for gpu in facts.gpus}) if uses_gpu else []
            key = facts.arch, cpu_name(facts), model_name(facts), facts.emulated, *gpus
            hosts.setdefault(key, []).append(name)
            names[key] = ", ".join(filter(None, [cpu_name(facts), *gpus]))
    return [HostKind(names[key], own) for key, own in hosts.items() if len(own) >= FEWEST_HOSTS]
