"""Reads the two arguments of `fleet diff`, which must be two traces or two dumps."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import webencodings

from fleet_coordinator.analysis.kernels.timeline import Timeline
from fleet_coordinator.diff.dumps import DumpDiff
from fleet_coordinator.diff.traces import TraceDiff
from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments import collect_env
from fleet_coordinator.spec.environments.collect_env import Dump
from fleet_coordinator.traces.files import kind_of, read_files, read_trace
from fleet_coordinator.traces.trace import Trace
from fleet_proto.errors import as_text

_LONGEST_NAME = 40


def diff_files(first: Path, second: Path) -> TraceDiff | DumpDiff:
    for path in (first, second):
        if not path.exists():
            raise InputError(f"{path} does not exist", "give two traces, two folders of them, or two collect_env dumps")
    ours, theirs, names = _read(first), _read(second), short_names(first, second)
    if isinstance(ours, Dump) and isinstance(theirs, Dump):
        return DumpDiff(ours, theirs, names)
    if isinstance(ours, Trace) and isinstance(theirs, Trace):
        if ours.device != theirs.device:
            lacking, other = (first, second) if ours.device == "CPU" else (second, first)
            raise InputError(
                f"{lacking} is a trace with no kernels, and {other} has some",
                "give two traces of a GPU, recorded with ProfilerActivity.CUDA, or two of a CPU alone",
            )
        return TraceDiff.of(Timeline(names[0], ours), Timeline(names[1], theirs))
    kinds = [
        f"a trace from {each.source}" if isinstance(each, Trace) else "a collect_env dump" for each in (ours, theirs)
    ]
    raise InputError(
        f"the files are of different kinds: {first} is {kinds[0]}, and {second} {kinds[1]}",
        "give two traces, or two dumps",
    )


def _read(path: Path) -> Trace | Dump:
    try:
        if path.is_dir():
            return read_trace(path)
        with _seekable(path) as file:
            may_be_dump = kind_of(file) == "other" and file.stat().st_size <= collect_env.MOST_BYTES
            dump = collect_env.parse(webencodings.decode(file.read_bytes(), "utf-8")[0]) if may_be_dump else None
            return dump or read_files(((file, str(path)),), allow_cpu=True)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}", "check that file") from None


@contextlib.contextmanager
def _seekable(path: Path) -> Iterator[Path]:
    """Yields the path of a regular file. A pipe, as from <(ssh host cat trace.json), is copied, since it reads once."""
    if not stat.S_ISFIFO(path.stat().st_mode):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="fleet-") as copy, path.open("rb") as source:
        shutil.copyfileobj(source, copy)
        copy.flush()
        yield Path(copy.name)


def short_names(first: Path, second: Path) -> tuple[str, str]:
    """Names each input by the innermost part of its path that differs from the other's."""
    ours, theirs = (_name_parts(path) for path in (first, second))
    names = next(((one, other) for one, other in zip(ours, theirs, strict=False) if one != other), None)
    return names if names and max(map(len, names)) <= _LONGEST_NAME else ("A", "B")


def _name_parts(path: Path) -> list[str]:
    """Returns a path's parts, the innermost first. A file that is just called `trace` is named by its folder."""
    last, *folders = (as_text(part) for part in reversed(Path(os.path.abspath(path)).parts))
    stem = last if path.is_dir() else re.sub(r"(?<=.)(\.pt\.trace)?\.(json|sqlite3?|db|txt|log|md)(\.gz)?$", "", last)
    return folders if stem == "trace" and path.is_file() else [stem, *folders]
