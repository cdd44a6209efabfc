"""The Profile of a trial, from its samplers' files and what its probe said."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from fleet_agent import perf, py_spy
from fleet_agent.owners import wheel_owners
from fleet_agent.py_spy import Function
from fleet_agent.sampling import Samples
from fleet_proto.errors import as_text
from fleet_proto.evidence_pb2 import Profile, PythonFunction, PythonStack

_PROBE = f"{Path(__file__).parent}/probe/"
_MOST_STACKS = 4000
_MOST_NATIVE = 4000
_MOST_UNSAMPLED_FUNCTIONS = 2000


def make_profile(cell: str, samples: Samples, facts: dict[str, Any], packages: list[Path], workspace: Path) -> Profile:
    calls, seconds = facts.get("looped", (1, facts["warm_call"]))
    met, flushes = facts.get("subnormals") or (False, False)
    profile = Profile(
        cell=cell,
        seconds_a_call=seconds / calls,
        partial=samples.partial,
        states=samples.states,
        met_subnormals=met,
        flushes_subnormals=flushes,
        problems={level: as_text(problem) for level, problem in samples.problems.items()},
    )
    if samples.native_text:
        with samples.native_text.open(encoding="utf-8", errors="replace") as lines:
            native, profile.sees_kernel = perf.read_samples(lines)
        profile.native.extend(native[:_MOST_NATIVE])
        profile.native_tool = "perf"
    if samples.stacks_text and samples.stacks_text.exists():
        with samples.stacks_text.open(encoding="utf-8", errors="replace") as lines:
            stacks = py_spy.read_stacks(lines, samples.stacks_are_native, _PROBE)
        if stacks.native:
            profile.native.extend(stacks.native[:_MOST_NATIVE])
            profile.native_tool = "py-spy"
        _add_python(profile, stacks, facts, packages, workspace)
    if not profile.stacks and "python" not in profile.problems:
        profile.problems["python"] = "py-spy took no samples"
    return profile


def _add_python(
    profile: Profile, stacks: py_spy.Stacks, facts: dict[str, Any], packages: list[Path], workspace: Path
) -> None:
    places: dict[Function, int] = {}
    for (other_thread, functions), count in stacks.python.most_common(_MOST_STACKS):
        numbers = [places.setdefault(function, len(places)) for function in functions]
        profile.stacks.append(PythonStack(functions=numbers, samples=count, other_thread=other_thread))

    # A function that is too quick to be sampled on one side may be the hotspot of the other.
    counts = {(file, name): calls for file, name, calls in facts.get("counts", []) if not file.startswith(_PROBE)}
    for function in sorted(counts, key=lambda function: -counts[function])[:_MOST_UNSAMPLED_FUNCTIONS]:
        places.setdefault(function, len(places))
    profile.counted = "counts" in facts

    real = {file: os.path.realpath(file) for file, _ in places}
    owners = wheel_owners(packages, list(real.values()))
    roots = sorted({*facts["path"], str(workspace)}, key=len, reverse=True)
    for file, name in places:
        short, package = _place(file, roots, workspace)
        profile.functions.append(
            PythonFunction(
                file=as_text(short),
                name=as_text(name),
                package=owners.get(real[file], package),
                calls=counts.get((file, name), 0),
            )
        )


def _place(file: str, roots: list[str], workspace: Path) -> tuple[str, str]:
    """A file's name from the folder that it was imported from, and its package as far as that folder tells."""
    frozen = re.fullmatch(r"<frozen ([\w.]+)>", file)
    if frozen:
        return frozen[1].replace(".", "/") + ".py", "python"
    root = next((root for root in roots if file.startswith(f"{root}/")), None)
    if root is None:
        return os.path.basename(file), ""
    short = file[len(root) + 1 :]
    if root.endswith(("site-packages", "dist-packages")):
        return short, os.path.splitext(short.partition("/")[0])[0].lower().replace("_", "-")
    is_standard = not file.startswith(f"{workspace}/") and os.path.exists(f"{root}/os.py")
    return short, "python" if is_standard else ""
