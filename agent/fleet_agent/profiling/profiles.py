"""The Profile of a trial, from its samplers' files and what its probe said."""

from __future__ import annotations

import collections
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterable, Sequence

from fleet_agent.libraries.owners import wheel_owners
from fleet_agent.profiling import perf, py_spy
from fleet_agent.profiling.py_spy import Function
from fleet_agent.profiling.sampling import Samples
from fleet_proto.errors import as_text
from fleet_proto.schema.evidence_pb2 import Profile, PythonFunction

_PROBE = f"{Path(__file__).parents[1]}/probe/"
_MOST_STACKS = 4000
_MOST_NATIVE = 4000
_MOST_UNSAMPLED_FUNCTIONS = 2000


@dataclass(frozen=True)
class Subject:
    """What is known of the sampled processes."""

    # Their sys.path. Without it, it is guessed from the files.
    path: Sequence[str] = ()
    # A file, a function, and its calls.
    counts: list[tuple[str, str, float]] | None = None
    timed_loop_only: bool = False
    # For a program that was sampled whole: whether a moment fell into its start-up.
    in_startup: Callable[[float], bool] | None = None
    main_seconds: float = 0


def make_profile(samples: Samples, subject: Subject, packages: list[Path], workspace: Path) -> Profile:
    profile = Profile(
        states=samples.states,
        outside_python=min(1, samples.outside_python / (subject.main_seconds or samples.seconds or 1)),
        problems={level: as_text(problem) for level, problem in samples.problems.items()},
    )
    if samples.native_text:
        with samples.native_text.open(encoding="utf-8", errors="replace") as lines:
            native, profile.sees_kernel = perf.read_samples(lines, subject.in_startup)
        profile.native.extend(native[:_MOST_NATIVE])
        profile.native_tool = "perf"
    stacks: collections.Counter[tuple[int, bool, tuple[Function, ...]]] = collections.Counter()
    for spied in (spied for spied in samples.spied if spied.text.exists()):
        with spied.text.open(encoding="utf-8", errors="replace") as lines:
            found = py_spy.read_stacks(lines, spied.is_native, _PROBE, subject.timed_loop_only and not spied.is_worker)
        if found.native and spied.waited < 0.5:
            profile.native.extend(found.native[:_MOST_NATIVE])
            profile.native_tool = "py-spy"
        stacks.update({(len(profile.processes), *stack): count for stack, count in found.python.items()})
        profile.processes.add(is_worker=spied.is_worker, waited=spied.waited)
    _add_python(profile, stacks.most_common(_MOST_STACKS), subject, packages, workspace)
    if samples.spied and not profile.stacks and "python" not in profile.problems:
        profile.problems["python"] = "py-spy took no samples"
    return profile


def first_call_profile(
    sampled: list[tuple[list[list[str]], float]], subject: Subject, packages: list[Path], workspace: Path
) -> Profile:
    """From the seconds that the probe saw under each stack. A sample is a millisecond."""
    stacks: collections.Counter[tuple[int, bool, tuple[Function, ...]]] = collections.Counter()
    for frames, seconds in sampled:
        own = [place for place, (file, _) in enumerate(frames) if file.startswith(_PROBE)]
        if py_spy.is_in_timed_call(frames[own[-1]][0]):
            functions = tuple((file, name) for file, name in frames[own[-1] + 1 :])
            stacks[0, False, functions] += max(1, round(1000 * seconds))
    profile = Profile(of_first_call=True)
    profile.processes.add()
    _add_python(profile, stacks.most_common(_MOST_STACKS), subject, packages, workspace)
    return profile


def _add_python(
    profile: Profile,
    stacks: list[tuple[tuple[int, bool, tuple[Function, ...]], int]],
    subject: Subject,
    packages: list[Path],
    workspace: Path,
) -> None:
    places: dict[Function, int] = {}
    for (process, other_thread, functions), count in stacks:
        profile.stacks.add(
            functions=[places.setdefault(each, len(places)) for each in functions if not each[0].startswith(_PROBE)],
            samples=count,
            other_thread=other_thread,
            process=process,
            in_startup=bool(subject.in_startup) and py_spy.is_importing(functions),
        )

    # A function that is too quick to be sampled on one side may be the hotspot of the other.
    counts = {(file, name): calls for file, name, calls in subject.counts or [] if not file.startswith(_PROBE)}
    for function in sorted(counts, key=lambda function: -counts[function])[:_MOST_UNSAMPLED_FUNCTIONS]:
        places.setdefault(function, len(places))
    profile.counted = subject.counts is not None

    real = {file: os.path.realpath(file) for file, _ in places}
    owners = wheel_owners(packages, list(real.values()))
    roots = sorted({*(subject.path or _roots(real)), str(workspace)}, key=len, reverse=True)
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


def _roots(files: Iterable[str]) -> set[str]:
    found = (re.match(r".*/(site|dist)-packages(?=/)|.*/lib(64)?/python[\d.]+t?(?=/)", file) for file in files)
    return {root.group() for root in found if root}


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
