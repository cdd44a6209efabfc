"""What `fleet hosts`, `deploy` and `undeploy` print: a line for each host, and the hosts' facts side by side."""

from collections.abc import Iterator

from fleet_cli.render.documents.encoding import Document
from fleet_cli.render.errors import error_text
from fleet_cli.render.text import styled, table
from fleet_coordinator.analysis.facts import cpus
from fleet_coordinator.analysis.facts.gpus import gpu_names, host_gpus
from fleet_coordinator.hosts.saved import HostState
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted, size
from fleet_proto.schema.evidence_pb2 import Gpu, HostFacts

_COLOURS = {"ready": "green", "failed": "red"}
_SECCOMP = {"0": "off", "1": "strict", "2": "filter"}
_MOST_COLUMNS = 4
_FEATURES_A_LINE = 3


def hosts_document(states: list[HostState]) -> Document:
    return {"hosts": [_host(state) for state in states]}


def _host(state: HostState) -> Document:
    host, welcome = state.host, state.welcome
    agent = welcome and {
        "version": welcome.version,
        "python": welcome.python.version,
        "folder": welcome.folder,
        "pid": welcome.pid,
    }
    return {
        "host": host.name,
        "ssh": host.ssh or None,
        "via": host.via or None,
        "tags": list(host.tags),
        "status": state.status,
        "error": error_text(state.error.problem) if state.error else None,
        "arch": state.facts.arch if state.facts else None,
        "cpu": cpus.cpu_name(state.facts) if state.facts else None,
        "facts": _facts(state.facts) if state.facts else None,
        "agent": agent,
        "unseen_folders": list(state.unseen),
        "left_folders": list(state.left),
    }


def _facts(facts: HostFacts) -> Document:
    return {
        "hostname": facts.hostname,
        "model": cpus.model_name(facts) or None,
        "emulated": facts.emulated,
        "features": cpus.cpu_features(facts),
        "cpus": facts.cpu_count,
        "usable_cpus": len(facts.usable_cpus) or facts.cpu_count,
        "cores": facts.cores or None,
        "sockets": facts.sockets or None,
        "numa_nodes": list(facts.numa_nodes),
        "memory_bytes": facts.memory_bytes,
        "cgroup_cpus": facts.cgroup_cpus or None,
        "cgroup_memory_bytes": facts.cgroup_memory_bytes or None,
        "page_bytes": facts.page_bytes,
        "transparent_huge_pages": facts.transparent_huge_pages or None,
        "reserved_huge_page_bytes": facts.reserved_huge_page_bytes,
        "governors": list(facts.governors),
        "system": facts.distribution or facts.system,
        "kernel": facts.kernel,
        "libc": facts.libc,
        "libc_version": facts.libc_version,
        "seccomp": _SECCOMP.get(facts.process_flags.get("Seccomp", "")),
        "speculation": {key: value for key, value in sorted(facts.process_flags.items()) if key.startswith("Spec")},
        "mitigations": dict(sorted(facts.mitigations.items())),
        "gpu_driver": facts.gpu_driver or None,
        "cuda_version": facts.cuda_version or None,
        "gpu_problem": facts.gpu_problem or None,
        "gpus": [_gpu(gpu) for gpu in facts.gpus],
    }


def _gpu(gpu: Gpu) -> Document:
    scalars = [field.name for field in gpu.DESCRIPTOR.fields if isinstance(getattr(gpu, field.name), str | int | float)]
    return {
        **{name: getattr(gpu, name) for name in scalars},
        "numa_node": gpu.numa_node if gpu.HasField("numa_node") else None,
        "throttling": list(gpu.throttling),
        **{name: dict(sorted(getattr(gpu, name).items())) for name in ("throttled_seconds", "modes", "peers")},
    }


def hosts_lines(states: list[HostState]) -> list[str]:
    rows = [["host", "status", "arch", "cpu", "memory", "gpu", "agent's python", "tags", "reached by"]]
    for state in states:
        host, facts = state.host, state.facts
        row = [host.name, styled(state.status, fg=_COLOURS.get(state.status))]
        if facts:
            row += [facts.arch, cpus.describe_cpu(facts), size(facts.memory_bytes), gpu_names(facts.gpus)]
        else:
            row += [""] * 4
        ssh = f"ssh {host.ssh}" if host.ssh and (host.ssh != host.name or host.via) else ""
        python = state.welcome.python.version if state.welcome else ""
        rows.append([*row, python, " ".join(host.tags), ", then ".join(filter(None, [ssh, host.via]))])
    unseen, left = [], []
    for state in states:
        name = state.host.name
        for folder in state.unseen:
            unseen.append(f"warning: {name} once had {folder}, which is not visible here; remove it on its machine")
        for folder in state.left:
            left.append(f"{name}: {folder} stays, since it holds files that fleet did not make")
    return table(rows, right=[4]) + unseen + left


def _described(facts: HostFacts) -> dict[str, tuple[str, ...]]:
    """Returns the lines of text for each of a host's facts, by the fact's name."""
    features = cpus.telling_features(facts)
    feature_lines = (features[n : n + _FEATURES_A_LINE] for n in range(0, len(features), _FEATURES_A_LINE))
    limits = [f"{facts.cgroup_cpus:g} CPUs"] if facts.cgroup_cpus else []
    limits += [size(facts.cgroup_memory_bytes)] if facts.cgroup_memory_bytes else []
    reserved = f", {size(facts.reserved_huge_page_bytes)} reserved" if facts.reserved_huge_page_bytes else ""
    states = [text.partition(":")[0] for text in facts.mitigations.values()]
    usable = len(facts.usable_cpus) or facts.cpu_count
    described = {
        "cpu": cpus.cpu_name(facts) + (" (emulated)" if facts.emulated else ""),
        "model": cpus.model_name(facts),
        "features": "\n".join(map(" ".join, feature_lines)),
        "cpus": f"{usable} of {facts.cpu_count}" if usable != facts.cpu_count else str(usable),
        "cores": f"{facts.cores} in {counted(facts.sockets, 'socket')}" if facts.cores else "",
        "numa nodes": str(len(facts.numa_nodes) or ""),
        "cgroup limits": ", ".join(limits) or "none",
        "page size": f"{facts.page_bytes // 1024} KiB",
        "huge pages": facts.transparent_huge_pages + reserved,
        "governor": ", ".join(facts.governors),
        "system": (facts.distribution or facts.system).replace(" GNU/Linux", ""),
        "libc": f"{facts.libc} {facts.libc_version}",
        "kernel": facts.kernel,
        "seccomp": _SECCOMP.get(facts.process_flags.get("Seccomp", ""), ""),
        "store bypass": facts.process_flags.get("Speculation_Store_Bypass", ""),
        "indirect branch": facts.process_flags.get("SpeculationIndirectBranch", ""),
        "mitigations": f"{states.count('Mitigation')} on, {states.count('Vulnerable')} off" if states else "",
    }
    described |= {name: text.replace(", ", "\n") for name, text in host_gpus(facts).items()}
    return {name: tuple(text.splitlines()) or ("–",) for name, text in described.items()}


def facts_lines(states: list[HostState]) -> Iterator[str]:
    """Shows the facts in a table, in which identical hosts share a column and the facts that differ come first."""
    alike: dict[tuple[tuple[str, tuple[str, ...]], ...], list[str]] = {}
    for state in states:
        if state.facts:
            alike.setdefault(tuple(_described(state.facts).items()), []).append(state.host.name)
    every = dict.fromkeys((name for facts in alike for name, _ in facts), ("–",))
    columns = [(_title(names), every | dict(facts)) for facts, names in alike.items()]
    for start in range(0, len(columns), _MOST_COLUMNS):
        shown = columns[start : start + _MOST_COLUMNS]
        rows = [["", *(title for title, _ in shown)]]
        for name in sorted(shown[0][1], key=lambda name: len({facts[name] for _, facts in columns}) == 1):
            for line in range(max(len(facts[name]) for _, facts in shown)):
                rows.append(["" if line else name, *("".join(facts[name][line : line + 1]) for _, facts in shown)])
        yield from ("", *table(rows))


def _title(names: list[str]) -> str:
    return listed(names, len(names) if len(", ".join(names)) <= 28 else 1)
