"""Checks, from a trial's library map, that each swap took effect and changed nothing else."""

from __future__ import annotations

import difflib
import os
from dataclasses import dataclass
from pathlib import Path

from fleet_agent.environments.swaps.layout import installed_targets, is_part_of, search_folder
from fleet_agent.environments.swaps.linkage import Linkage, read_linkage
from fleet_agent.environments.swaps.targets import Targets, check_unambiguous
from fleet_proto.errors import FleetError
from fleet_proto.library_names import is_hashed, is_library, matches, narrowed, stem
from fleet_proto.schema.agent_pb2 import Environment, Swap
from fleet_proto.schema.evidence_pb2 import ProcessMap


@dataclass(frozen=True)
class _Loaded:
    path: str
    sha256: str
    linkage: Linkage
    # Whether the file is a swap's library, or one of its companions.
    swapped_in: bool

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def names(self) -> set[str]:
        return {self.name, self.linkage.soname or self.name}


def verify(environment: Environment, process_map: ProcessMap, venv: Path) -> None:
    if not environment.swaps:
        return
    ours = {file.sha256 for swap in environment.swaps for file in (swap.library, *swap.companions)}
    loaded = [
        _Loaded(library.path, library.sha256, read_linkage(library.path), library.sha256 in ours)
        for library in process_map.libraries
    ]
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
        # A name with auditwheel's hash identifies the content, so every library that links to it wants this very file.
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
