"""Describes a host's GPUs and a cell's CUDA libraries, and warns of a GPU that was throttled or shared."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fleet_coordinator.analysis.facts.libraries import title
from fleet_coordinator.evidence.cells import CellEvidence
from fleet_coordinator.wording import units
from fleet_coordinator.wording.names import full_name, listed
from fleet_proto.schema.evidence_pb2 import Gpu, HostFacts, ProcessMap, TrialResult

# Words in the clock-limit reasons that mean throttling. The other reasons are idleness and clocks set on purpose.
_THROTTLING = re.compile("power|therm|hw_slowdown")
# Throttling is reported if it lasts for more than this fraction of the trials' time.
_LEAST_THROTTLED = 0.1
# In a container, nvidia-smi does not list other processes, so this much memory in use also counts as sharing.
_OTHERS_BYTES = 1 << 30
_CUDA_LIBRARIES = ("cudart", "cublas", "cublaslt", "cudnn", "nccl")


def _join_distinct(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, texts)))


def gpu_names(gpus: Sequence[Gpu]) -> str:
    counts = Counter(gpu.name.removeprefix("NVIDIA ") for gpu in gpus)
    return ", ".join(f"{name} ×{count}" if count > 1 else name for name, count in counts.items())


def _describe(gpu: Gpu) -> dict[str, str]:
    power = f"{gpu.power_limit_watts:g} W"
    if gpu.power_limit_watts < gpu.default_power_watts:
        power += f" of {gpu.default_power_watts:g}"
    return {
        "GPU memory": f"{gpu.memory_bytes / 2**30:.0f} GiB" if gpu.memory_bytes else "",
        "GPU clocks": f"{gpu.max_clock_mhz} MHz, memory {gpu.max_memory_clock_mhz} MHz" if gpu.max_clock_mhz else "",
        "application clock": f"{gpu.application_clock_mhz} MHz" if gpu.application_clock_mhz else "",
        "power limit": power if gpu.power_limit_watts else "",
        "GPU modes": ", ".join(f"{key} {value.lower()}" for key, value in sorted(gpu.modes.items())),
        "PCIe": f"gen {gpu.pcie_generation} ×{gpu.pcie_width}" if gpu.pcie_width else "",
        "NVLinks": f"{gpu.nvlinks} a GPU" if gpu.nvlinks else "",
    }


def host_gpus(facts: HostFacts) -> dict[str, str]:
    """Returns the host's GPU facts as labelled texts, leaving out those that are unknown."""
    gpus = facts.gpus
    paths = Counter(path for gpu in gpus for path in gpu.peers.values())
    described = {
        "GPU": gpu_names(gpus) or facts.gpu_problem,
        "driver": f"{facts.gpu_driver} (CUDA {facts.cuda_version})" if facts.cuda_version else facts.gpu_driver,
        **{name: _join_distinct(_describe(gpu)[name] for gpu in gpus) for name in _describe(Gpu())},
        "GPU topology": ", ".join(f"{units.counted(n // 2, 'pair')} by {path}" for path, n in sorted(paths.items())),
        "GPU NUMA nodes": " ".join(str(gpu.numa_node) for gpu in gpus if gpu.HasField("numa_node")),
    }
    return {name: text for name, text in described.items() if text}


def loaded_cuda(process: ProcessMap) -> dict[str, str]:
    """Returns the versions of the CUDA libraries that a process loaded, which may differ from those installed."""
    versions: dict[str, list[str]] = {}
    for component in (each for library in process.libraries for each in (library.identity, *library.embedded)):
        if component.implementation in _CUDA_LIBRARIES:
            versions.setdefault(title(component, version=False), []).append(component.version)
    return {name: _join_distinct(sorted(found)) or "unknown" for name, found in versions.items()}


def _used(cell: CellEvidence, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Returns the GPUs that the cell's process reported using, or else all that were visible to it."""
    process = cell.process or ProcessMap()
    visible = process.variables.get("CUDA_VISIBLE_DEVICES", "").split(",")
    named = [gpu for gpu in gpus if gpu.uuid in process.gpus]
    return named or [gpu for n, gpu in enumerate(gpus) if str(n) in visible or gpu.uuid in visible] or list(gpus)


def _reasons(names: Iterable[str]) -> str:
    return listed([name.replace("_", " ") for name in dict.fromkeys(names)])


def long_throttles(cell: CellEvidence, trials: Iterable[TrialResult]) -> list[str]:
    """Returns the reasons that throttled the GPU for long, by the driver's counters before and after each trial."""
    held: dict[tuple[str, str], float] = defaultdict(float)
    watched: dict[tuple[str, str], float] = defaultdict(float)
    for trial in trials:
        before = {(gpu.uuid, why): s for gpu in trial.gpus_before for why, s in gpu.throttled_seconds.items()}
        after = {(g.uuid, why): s for g in _used(cell, trial.gpus_after) for why, s in g.throttled_seconds.items()}
        for counter in sorted(before.keys() & after.keys()):
            # Without persistence mode, the driver may be unloaded between two readings, which resets its counters.
            if after[counter] >= before[counter]:
                held[counter] += after[counter] - before[counter]
                watched[counter] += trial.seconds
    long = (why for (uuid, why), seconds in held.items() if seconds > _LEAST_THROTTLED * watched[uuid, why])
    return list(filter(_THROTTLING.search, long))


def gpu_hazards(cell: CellEvidence) -> Iterator[tuple[str, str]]:
    """Yields the kind and summary of each warning about the cell's GPU."""
    if not cell.uses_gpu:
        return
    name, trials = full_name(cell.cell), [trial for trial in cell.trials.values() if trial.gpus_before]
    long = long_throttles(cell, trials)
    seen = [(gpu, why) for gpu in _used(cell, cell.gpus_at_work) for why in filter(_THROTTLING.search, gpu.throttling)]
    if long or seen:
        summary = f"the GPU of {name} was throttled by {_reasons(long or (why for _, why in seen))}"
        if seen and (gpu := seen[0][0]).clock_mhz:
            summary += f", and ran at {gpu.clock_mhz} of {gpu.max_clock_mhz} MHz"
        yield "gpu-throttled", summary
    before_trials = (gpu for trial in trials for gpu in _used(cell, trial.gpus_before))
    if shared := [gpu for gpu in before_trials if gpu.processes or gpu.used_bytes > _OTHERS_BYTES]:
        gpu = max(shared, key=lambda gpu: gpu.used_bytes)
        others = {0: "other processes", 1: "1 other process"}.get(gpu.processes, f"{gpu.processes} other processes")
        yield "gpu-shared", f"{cell.cell.host} shared its GPU with {others}, with {gpu.used_bytes >> 20:,} MiB in use"
