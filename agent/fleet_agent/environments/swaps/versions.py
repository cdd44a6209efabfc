"""Checks a swap by the version that its library reported. The right file may be loaded while another does the work."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Mapping

from fleet_agent.environments.swaps.layout import place_of
from fleet_agent.processes.trees import output_of
from fleet_proto.errors import FleetError
from fleet_proto.library_names import is_library, stem
from fleet_proto.schema.agent_pb2 import Environment, Swap
from fleet_proto.schema.evidence_pb2 import Library, ProcessMap

_PROBE = Path(__file__).parents[2] / "probe" / "alone.py"


def verify_versions(
    environment: Environment,
    process: ProcessMap,
    answers: Mapping[str, Mapping[str, Mapping[str, Any]]],
    venv: Path,
    variables: Mapping[str, str],
) -> None:
    """Raises FleetError if a swap had no effect. `answers` has what each library reported, by path and component."""
    ours = {file.sha256 for swap in environment.swaps for file in (swap.library, *swap.companions)}
    others = [library for library in process.libraries if library.sha256 not in ours]
    for swap in environment.swaps:
        for library in process.libraries:
            given = answers.get(library.path, {}) if library.sha256 == swap.library.sha256 else {}
            reported = {component: answer["version"] for component, answer in given.items() if answer.get("version")}
            if reported:
                _check(swap, library, reported, _versions_alone(swap, venv, variables), others)


def _check(
    swap: Swap, library: Library, reported: dict[str, str], alone: dict[str, str], others: list[Library]
) -> None:
    for component, version in reported.items():
        if alone.get(component, version) != version:
            raise FleetError(
                f"{swap.source} did not take effect: it is {component} {alone[component]}, "
                f"but in the trial it gave its version as {version}",
                "another library does its work there. Give that one an entry of its own in `replace_libraries`",
            )
    prefix = f"{stem(swap.library.path)}_"
    parts = [
        other.path
        for other in others
        if os.path.basename(other.path).startswith(prefix)
        and other.identity.implementation == library.identity.implementation
    ]
    # A library that came without its parts, and gave no version alone, will open the original's parts beside it.
    if not alone and not any(file.path.startswith(prefix) for file in swap.companions):
        parts += sorted(str(path) for path in Path(library.path).parent.glob(f"{prefix}*") if is_library(path.name))
    if parts:
        raise FleetError(
            f"{swap.source} did not take effect: it gave its version as {', '.join(reported.values())}, "
            f"and still works with the original's {parts[0]}",
            "take it from a wheel, a conda package or a folder that has all of its parts",
        )


def _versions_alone(swap: Swap, venv: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Asks the swapped library for its versions in a separate process. The result is empty if it cannot load there."""
    command = [str(venv / "bin" / "python"), "-I", "-S", "-B", str(_PROBE), str(place_of(venv, swap.library))]
    without_preloads = {name: value for name, value in variables.items() if name != "LD_PRELOAD"}
    with contextlib.suppress(ValueError):
        return dict(json.loads(output_of(command, variables=without_preloads)))
    return {}
