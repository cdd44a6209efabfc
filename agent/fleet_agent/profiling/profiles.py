"""Builds a trial's Profile from the samplers' files and the probe's report."""

from __future__ import annotations

import collections
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Counter, Iterable, Sequence, Tuple

from fleet_agent.libraries.owners import wheel_owners
from fleet_agent.probe.messages import Function
from fleet_agent.profiling import perf, py_spy
from fleet_agent.profiling.sampling import Samples
from fleet_agent.profiling.startup import Startup, is_startup_stack
from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import Profile

_PROBE = f"{Path(__file__).parents[1]}/probe/"
_MOST_STACKS = 4000
_MOST_NATIVE = 4000
_MOST_UNSAMPLED_FUNCTIONS = 2000

# Samples by (index of the process, is not the workload's thread, functions from the outermost to the innermost).
_Stacks = Counter[Tuple[int, bool, Tuple[Function, ...]]]


@dataclass(frozen=True)
class SampledCode:
    """What is known of the sampled processes besides their samples."""

    # The processes' sys.path. If empty, it is guessed from the names of the sampled files.
    path: Sequence[str] = ()
    # Each has a file, a function, and the function's calls in one call of the workload.
    counts: Sequence[tuple[str, str, float]] | None = None
    timed_loop_only: bool = False
    # Set for a program that was sampled from its start.
    startup: Startup | None = None


def make_profile(samples: Samples, code: SampledCode, packages: list[Path], workspace: Path) -> Profile:
    startup = code.startup
    seconds = startup.main_seconds if startup else samples.seconds
    profile = Profile(
        states=samples.states,
        outside_python=min(1, samples.outside_python / (seconds or 1)),
        problems={level: as_text(problem) for level, problem in samples.problems.items()},
    )
    if samples.native_text:
        with samples.native_text.open(encoding="utf-8", errors="replace") as lines:
            native, profile.sees_kernel = perf.read_samples(lines, startup.is_outside_main if startup else None)
        profile.native.extend(native[:_MOST_NATIVE])
        profile.native_tool = "perf"
    stacks: _Stacks = collections.Counter()
    for process in (each for each in samples.processes if each.text.exists()):
        with process.text.open(encoding="utf-8", errors="replace") as lines:
            found = py_spy.read_stacks(lines, process.is_native, _PROBE, code.timed_loop_only and not process.is_worker)
        if found.native and process.waited < 0.5:
            profile.native.extend(found.native[:_MOST_NATIVE])
            profile.native_tool = "py-spy"
        stacks.update({(len(profile.processes), *stack): count for stack, count in found.python.items()})
        profile.processes.add(is_worker=process.is_worker, waited=process.waited)
    _add_python(profile, stacks, code, packages, workspace)
    if samples.processes and not profile.stacks and "python" not in profile.problems:
        profile.problems["python"] = "py-spy took no samples"
    return profile


def first_call_profile(
    sampled: Sequence[tuple[Sequence[Function], float]], code: SampledCode, packages: list[Path], workspace: Path
) -> Profile:
    """Builds a profile from the seconds that the probe measured under each stack, counting a sample a millisecond."""
    stacks: _Stacks = collections.Counter()
    for frames, seconds in sampled:
        own = [place for place, (file, _) in enumerate(frames) if file.startswith(_PROBE)]
        if own and py_spy.is_in_timed_call(frames[own[-1]][0]):
            functions = tuple((file, name) for file, name in frames[own[-1] + 1 :])
            stacks[0, False, functions] += max(1, round(1000 * seconds))
    profile = Profile(of_first_call=True)
    profile.processes.add()
    _add_python(profile, stacks, code, packages, workspace)
    return profile


def _add_python(profile: Profile, stacks: _Stacks, code: SampledCode, packages: list[Path], workspace: Path) -> None:
    places: dict[Function, int] = {}
    for (process, other_thread, functions), count in stacks.most_common(_MOST_STACKS):
        profile.stacks.add(
            functions=[places.setdefault(each, len(places)) for each in functions if not each[0].startswith(_PROBE)],
            samples=count,
            other_thread=other_thread,
            process=process,
            in_startup=bool(code.startup) and is_startup_stack(functions, is_main_thread=not other_thread),
        )

    # Keep the counts of unsampled functions too: one that is quick in this cell may be the hotspot of another cell.
    counts = {(file, name): calls for file, name, calls in code.counts or [] if not file.startswith(_PROBE)}
    for function in sorted(counts, key=lambda function: -counts[function])[:_MOST_UNSAMPLED_FUNCTIONS]:
        places.setdefault(function, len(places))
    profile.counted = code.counts is not None

    real = {file: os.path.realpath(file) for file, _ in places}
    owners = wheel_owners(packages, list(real.values()))
    roots = sorted({*(code.path or _roots(real)), str(workspace)}, key=len, reverse=True)
    for file, name in places:
        short, package = _locate_file(file, roots, workspace)
        package, calls = owners.get(real[file], package), counts.get((file, name), 0)
        profile.functions.add(file=as_text(short), name=as_text(name), package=package, calls=calls)


def _roots(files: Iterable[str]) -> set[str]:
    found = (re.match(r".*/(site|dist)-packages(?=/)|.*/lib(64)?/python[\d.]+t?(?=/)", file) for file in files)
    return {root.group() for root in found if root}


def _locate_file(file: str, roots: list[str], workspace: Path) -> tuple[str, str]:
    """Returns a file's path relative to its entry in sys.path, and its package if that entry reveals it."""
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
