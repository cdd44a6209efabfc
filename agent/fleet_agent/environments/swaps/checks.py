"""Checks, from a trial's library map, that each swap took effect and changed nothing else."""

from __future__ import annotations

import contextlib
import difflib
import json
import os
from pathlib import Path

from fleet_agent.environments.swaps.layout import installed_targets, is_part_of, place_of, search_folder
from fleet_agent.environments.swaps.targets import Targets, check_unambiguous, read_linkage
from fleet_agent.probe.messages import Report
from fleet_agent.processes.trees import output_of
from fleet_proto.errors import FleetError
from fleet_proto.library_names import is_hashed, is_library, matches, narrowed, stem
from fleet_proto.schema.agent_pb2 import Environment, Swap
from fleet_proto.schema.evidence_pb2 import Library, ProcessMap

_PROBE = Path(__file__).parents[2] / "probe" / "alone.py"


class _Loaded:
    def __init__(self, library: Library, report: Report, swapped_hashes: set[str]) -> None:
        self.path = library.path
        self.name = os.path.basename(library.path)
        self.sha256 = library.sha256
        self.implementation = library.identity.implementation
        self.linkage = read_linkage(library.path)
        self.names = {self.name, self.linkage.soname or self.name}
        # Whether the file is a swap's library, or one of its companions.
        self.swapped_in = library.sha256 in swapped_hashes
        # The versions that the library gave in the trial, by component.
        answers = report.answers.get(library.path, {})
        self.versions = {component: answer["version"] for component, answer in answers.items() if answer.get("version")}


def verify(environment: Environment, process: ProcessMap, report: Report, venv: Path, env: dict[str, str]) -> None:
    if not environment.swaps:
        return
    ours = {file.sha256 for swap in environment.swaps for file in (swap.library, *swap.companions)}
    loaded = [_Loaded(library, report, ours) for library in process.libraries]
    targets = installed_targets(venv)
    named = {name for found in targets.values() for name in found.names}
    for swap in environment.swaps:
        if swap.pattern:
            _check_no_original(swap, targets[swap.pattern], loaded)
            _check_used(swap, targets[swap.pattern], loaded)
        elif all(library.sha256 != swap.library.sha256 for library in loaded):
            raise FleetError(
                f"{swap.source} was not preloaded: the process had not mapped it",
                "the loader gives its reason in the trial's output, which `fleet logs` shows",
            )
        _check_companions(swap, named, loaded, venv)
    for swap in environment.swaps:
        for library in loaded:
            if library.sha256 == swap.library.sha256 and library.versions:
                _check_versions(swap, library, _versions_alone(swap, venv, env), loaded)


def _check_no_original(swap: Swap, targets: Targets, loaded: list[_Loaded]) -> None:
    others = [library for library in loaded if not library.swapped_in]
    matching = [name for library in others for name in library.names if matches(swap.pattern, name)]
    meant = {*targets.names, *narrowed(swap.pattern, [*targets.names, *matching])}
    originals = [library for library in others if library.names & meant]
    if originals:
        check_unambiguous(swap.pattern, [*targets.bundled, *(library.name for library in originals)])
        hint = (
            "it is opened by its path, or through an RPATH, and fleet changes no file outside the venv. "
            "Give its package as a `wheel`, or try `preload`"
        )
        if not originals[0].names & targets.names:
            hint = f"write the pattern as {originals[0].linkage.soname or originals[0].name}. If that fails too, {hint}"
        raise FleetError(f"`{swap.pattern}` was not replaced: the process still loaded {originals[0].path}", hint)


def _check_used(swap: Swap, targets: Targets, loaded: list[_Loaded]) -> None:
    copies = [library for library in loaded if library.sha256 == swap.library.sha256]
    needed = any(targets.names.intersection(library.linkage.needed) for library in loaded)
    # The replacement of an inherited file is always loaded at start-up, so its presence does not show that it was used.
    opened = any(library.name in targets.names.difference(targets.inherited) for library in copies)
    if copies and (needed or opened):
        return
    reason = ""
    if targets.bundled:
        reason = f": {targets.bundled[0]} is in the venv, but the workload never loaded it"
    elif targets.inherited:
        reason = f": {targets.inherited[0]} is inherited, but no library of the workload links to it"
    names = {library.name for library in loaded if is_library(library.name) and library not in copies}
    wanted = stem(swap.pattern).replace("*", "")
    nearest = sorted(names, key=lambda name: (-difflib.SequenceMatcher(None, wanted, stem(name)).ratio(), name))[:3]
    raise FleetError(
        f"`{swap.pattern}` in `replace_libraries` matches no loaded library{reason}",
        f"the nearest loaded names are {', '.join(nearest)}",
    )


def _check_companions(swap: Swap, named: set[str], loaded: list[_Loaded], venv: Path) -> None:
    """Fails if a swap ran with a foreign copy of one of its parts, or if other libraries used its companions."""
    others = [library for library in loaded if not library.swapped_in]
    folder = os.path.realpath(search_folder(venv).parent)
    for companion in swap.companions:
        name = companion.path
        # auditwheel's hash identifies the content, so every library that links to such a name wants the same file.
        if name in named or is_hashed(name):
            continue
        hint = f"if that is meant to change too, give {name} an entry of its own in `replace_libraries`"
        if is_part_of(swap, companion):
            foreign = [library.path for library in others if name in library.names]
            if foreign:
                raise FleetError(f"{swap.source} needs its own {name}, but the process loaded {foreign[0]}", hint)
        elif any(library.sha256 == companion.sha256 and library.path.startswith(folder) for library in loaded):
            users = [library.name for library in others if name in library.linkage.needed]
            if users:
                raise FleetError(f"{swap.source} brought its own {name}, which {users[0]} then used as well", hint)


def _check_versions(swap: Swap, library: _Loaded, alone: dict[str, str], loaded: list[_Loaded]) -> None:
    """Fails if another library did a loaded swap's work. `alone` has the swap's versions in a process of its own."""
    for component, version in library.versions.items():
        if alone.get(component, version) != version:
            raise FleetError(
                f"{swap.source} did not take effect: it is {component} {alone[component]}, "
                f"but in the trial it gave its version as {version}",
                "another library does its work there. Give that one an entry of its own in `replace_libraries`",
            )
    prefix = f"{stem(swap.library.path)}_"
    originals = [other for other in loaded if not other.swapped_in and other.implementation == library.implementation]
    parts = [other.path for other in originals if other.name.startswith(prefix)]
    # A library that came without its parts, and gave no version alone, will open the original's parts beside it.
    if not alone and not any(file.path.startswith(prefix) for file in swap.companions):
        parts += sorted(str(path) for path in Path(library.path).parent.glob(f"{prefix}*") if is_library(path.name))
    if parts:
        raise FleetError(
            f"{swap.source} did not take effect: it gave its version as {', '.join(library.versions.values())}, "
            f"and still works with the original's {parts[0]}",
            "take it from a wheel, a conda package or a folder that has all of its parts",
        )


def _versions_alone(swap: Swap, venv: Path, variables: dict[str, str]) -> dict[str, str]:
    """Asks the swapped library for its versions in a separate process. The result is empty if it cannot load there."""
    command = [str(venv / "bin" / "python"), "-I", "-S", "-B", str(_PROBE), str(place_of(venv, swap.library))]
    without_preloads = {name: value for name, value in variables.items() if name != "LD_PRELOAD"}
    with contextlib.suppress(ValueError):
        return dict(json.loads(output_of(command, variables=without_preloads)))
    return {}
