"""Tables of several cells side by side, one table for each kind of fact. The rows that differ come first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fleet_coordinator.analysis.facts.builds import labelled_version
from fleet_coordinator.analysis.facts.conda import build_of, is_conda
from fleet_coordinator.analysis.facts.cpus import cpu_name, telling_features
from fleet_coordinator.analysis.facts.gpus import host_gpus, loaded_cuda
from fleet_coordinator.analysis.facts.libraries import is_general_purpose, is_runtime, library_name, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.hotspot import Cost
from fleet_coordinator.analysis.hotspots.ops import op_costs
from fleet_coordinator.cpu_lists import cpu_list
from fleet_coordinator.wording.names import value_text
from fleet_proto.schema.evidence_pb2 import Component, HostFacts, Library
from fleet_proto.schema.records_pb2 import Package

T = TypeVar("T")


@dataclass(frozen=True)
class Row(Generic[T]):
    name: str
    # One value for each cell, or None where the cell lacks the thing.
    values: list[T | None]
    differs: bool


def _rows(sides: Sequence[dict[str, T]], identity: Callable[[T], object] = lambda value: value) -> list[Row[T]]:
    rows = []
    for name in sorted({name for side in sides for name in side}):
        values = [side.get(name) for side in sides]
        rows.append(Row(name, values, len({None if value is None else identity(value) for value in values}) > 1))
    return sorted(rows, key=lambda row: not row.differs)


def _known(facts: dict[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in facts.items() if value}


def flat_settings(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in table.items():
        name = prefix + key
        flat |= flat_settings(value, f"{name}.") if isinstance(value, dict) else {name: value_text(value)}
    return flat


def setting_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists the settings, except those that the tables of packages, variables and threads show."""
    elsewhere = ("wheel", "requirements", "conda", "env", "unset", "pass_env", "threads")
    tables = ({key: value for key, value in side.settings.items() if key not in elsewhere} for side in sides)
    return _rows([flat_settings(table) for table in tables])


def package_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists the packages' versions, with the wheel's hash where one version has several builds."""
    builds: dict[tuple[str, str, bool], set[str]] = {}
    for package in (package for side in sides for package in side.packages.values()):
        # Only a conda package's label tells its builds apart.
        own = package.installation.contents if is_conda(package) else build_of(package)
        builds.setdefault((package.name, labelled_version(package), package.inherited), set()).add(own)

    def version(package: Package) -> str:
        label = labelled_version(package)
        marks = ["inherited"] if package.inherited and not is_conda(package) else []
        marks += [build_of(package)[:8]] if len(builds[package.name, label, package.inherited]) > 1 else []
        return f"{label} ({', '.join(marks)})".strip() if marks else label

    return _rows([{"python": side.python} | {name: version(p) for name, p in side.packages.items()} for side in sides])


def variable_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists the environment variables, or only those that the spec sets if a side has no recorded process."""
    observed = all(side.evidence.process for side in sides)
    return _rows([dict(side.process.variables if observed else side.settings.get("env", {})) for side in sides])


def configuration_rows(sides: Sequence[Side]) -> list[Row[str]]:
    return _rows([dict(side.process.configuration) for side in sides])


def thread_rows(sides: Sequence[Side]) -> list[Row[str]]:
    def running(side: Side) -> dict[str, object]:
        masks = sorted({cpu_list(cpus) for cpus in side.load.threads}) or [cpu_list(side.process.cpus)]
        affinity = " | ".join(masks) if len(masks) <= 4 else f"{len(masks)} sets within {cpu_list(side.load.cpus)}"
        return {"running": len(side.load.threads), "affinity": affinity}

    observed = all(side.evidence.process for side in sides)
    return _rows([_known({"asked": s.settings.get("threads")} | (running(s) if observed else {})) for s in sides])


def process_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists a program's processes, each with its number of libraries and its OpenMP and BLAS runtimes."""

    def processes(side: Side) -> dict[str, str]:
        found = {}
        for process in sorted(side.process.processes, key=lambda process: len(process.libraries)):
            libraries = [side.process.libraries[place] for place in process.libraries]
            runtimes = [library_name(each.path) for each in libraries if each.identity.role in ("openmp", "blas")]
            name = f"{process.name}, rank {process.rank}" if process.rank else process.name
            found[name] = f"{len(libraries)} libraries" + (f": {', '.join(runtimes)}" if runtimes else "")
        return found

    return _rows([processes(side) for side in sides])


def cpu_rows(sides: Sequence[Side]) -> list[Row[str]]:
    return _rows([_known({"name": cpu_name(s.facts), "features": " ".join(telling_features(s.facts))}) for s in sides])


def host_rows(sides: Sequence[Side]) -> list[Row[str]]:
    def host(facts: HostFacts) -> dict[str, object]:
        return {
            "CPUs": len(facts.usable_cpus),
            "cores": facts.cores,
            "NUMA nodes": len(facts.numa_nodes),
            "cgroup CPUs": facts.cgroup_cpus and f"{facts.cgroup_cpus:g}",
            "memory": facts.memory_bytes and f"{facts.memory_bytes / 1e9:.0f} GB",
            "page size": facts.page_bytes and f"{facts.page_bytes >> 10} KiB",
            "huge pages": facts.transparent_huge_pages,
            "governor": ", ".join(facts.governors),
            "kernel": facts.kernel,
            "system": facts.distribution,
            "libc": f"{facts.libc} {facts.libc_version}".strip(),
            **facts.process_flags,
        }

    return _rows([_known(host(side.facts)) for side in sides])


def gpu_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists the GPUs and CUDA libraries, if any side uses a GPU."""
    if not any(side.evidence.uses_gpu for side in sides):
        return []
    return _rows([host_gpus(side.facts) | loaded_cuda(side.process) for side in sides])


def _named_libraries(side: Side) -> dict[str, Library]:
    libraries: dict[str, Library] = {}
    for library in sorted(side.process.libraries, key=lambda library: (library.package, library.path)):
        name = library_name(library.path)
        # A second copy, such as another wheel's OpenBLAS, gets a row of its own.
        copies = (name if copy == 1 else f"{name} #{copy}" for copy in range(1, len(libraries) + 2))
        libraries[next(copy for copy in copies if copy not in libraries)] = library
    return libraries


def library_rows(sides: Sequence[Side]) -> list[Row[Library]]:
    """Lists the loaded libraries. A package's libraries with the same role share a row, even if their names differ."""
    named = [_named_libraries(side) for side in sides]
    unmatched = {
        (library.package, library.identity.role): name
        for name, library in named[0].items()
        if library.identity.role and library.package
    }
    for libraries in named[1:]:
        for name, library in list(libraries.items()):
            first = unmatched.get((library.package, library.identity.role))
            if first and name not in named[0] and first not in libraries:
                libraries[first] = libraries.pop(name)
    rows = _rows(named, lambda library: library.sha256 or library.path)

    def order(row: Row[Library]) -> tuple[bool, ...]:
        """Sorts runtimes first, then other shared libraries, then the many extension modules."""
        has_runtime = any(library and is_runtime(library.identity) for library in row.values)
        return not row.differs, not has_runtime, not row.name.startswith("lib"), None not in row.values

    return sorted(rows, key=order)


def named_components(side: Side, library: Library) -> dict[str, Component]:
    """Returns the general-purpose libraries in a file, each by the name of its row in `component_rows`."""
    # Distributions name their packages differently, and their libraries should still share a row.
    owner = library.package if library.package in ("python", *side.packages) else "the host"
    found = filter(is_general_purpose, (library.identity, *library.embedded))
    return {f"{component.role} of {owner}": component for component in found}


def component_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists the versions of the general-purpose libraries that a package has on all sides, in whichever of its files.

    An unknown version does not differ from a known one.
    """
    found: dict[str, list[list[Component]]] = {}
    for place, side in enumerate(sides):
        for library in side.process.libraries:
            for name, component in named_components(side, library).items():
                found.setdefault(name, [[] for _ in sides])[place].append(component)

    def row(name: str, copies: list[list[Component]]) -> Row[str]:
        projects = {frozenset(each.implementation for each in own) for own in copies}
        versions = {frozenset(each.version for each in own if each.version) for own in copies} - {frozenset()}
        values: list[str | None] = [" and ".join(sorted({*map(title, own)})) for own in copies]
        return Row(name, values, len(projects) > 1 or len(versions) > 1)

    rows = (row(name, copies) for name, copies in sorted(found.items()) if all(copies))
    return sorted(rows, key=lambda row: not row.differs)


def build_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists the compilers and flags of the libraries that all sides load, and the requirements of their builds."""

    def build(library: Library | None) -> str | None:
        parts = [", ".join(library.compilers), library.flags, library.unoptimised] if library else []
        return "; ".join(filter(None, parts)) or None

    builds = {row.name: [*map(build, row.values)] for row in library_rows(sides) if None not in row.values}
    rows = (Row(name, values, len(set(values)) > 1) for name, values in builds.items() if any(values))
    return sorted([*rows, *_tool_rows(sides)], key=lambda row: not row.differs)


def _tool_rows(sides: Sequence[Side]) -> list[Row[str]]:
    built = [name for name in sides[0].packages if all(side.packages.get(name, Package()).build.tree for side in sides)]
    tools = ([(name, side.packages[name].build.tools) for name in built] for side in sides)
    return _rows(
        [{f"{tool} for {name}": version for name, own in each for tool, version in own.items()} for each in tools]
    )


def binding_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists which library serves each role for each calling package, for the callers that all sides have."""

    def bindings(side: Side) -> dict[str, str]:
        found: dict[str, set[str]] = {}
        for binding in (binding for binding in side.process.bindings if binding.caller != binding.provider):
            caller, provider = side.library(binding.caller), side.library(binding.provider)
            # Nearly every library calls the same malloc, so one row stands for all callers.
            callers = "all" if binding.role == "allocator" else caller.package or library_name(caller.path)
            what = title(provider.identity, version=False) if provider.identity.role else library_name(provider.path)
            origin = provider.package or "the spec or host"
            found.setdefault(f"{binding.role} of {callers}", set()).add(f"{what} from {origin}")
        return {name: " and ".join(sorted(providers)) for name, providers in found.items()}

    return [row for row in _rows([bindings(side) for side in sides]) if None not in row.values]


def kernel_rows(sides: Sequence[Side]) -> list[Row[str]]:
    """Lists the CPU-specific kernels that libraries such as OpenBLAS have chosen."""

    def kernels(side: Side) -> dict[str, str]:
        found: dict[str, set[str]] = {}
        for component in (each for library in side.process.libraries for each in (library.identity, *library.embedded)):
            if component.kernel and component.role != "lapack":
                found.setdefault(component.implementation, set()).add(component.kernel)
        return {name: ", ".join(sorted(chosen)) for name, chosen in found.items()}

    return _rows([kernels(side) for side in sides])


def op_rows(sides: Sequence[Side]) -> list[Row[Cost]]:
    """Lists torch's ops by their difference in self time, or by self time if there is only one cell."""
    traced = [op_costs(side) for side in sides]
    names = {key: name for costs in traced for key, (name, _) in costs.items()}

    def weight(row: Row[Cost]) -> float:
        seconds = [cost.seconds if cost else 0 for cost in row.values]
        return max(seconds) - (min(seconds) if len(seconds) > 1 else 0)

    rows = _rows([{names[key]: cost for key, (_, cost) in costs.items()} for costs in traced])
    return sorted(rows, key=weight, reverse=True)
