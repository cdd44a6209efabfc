"""Reads the two arguments of `fleet diff`, which must be two traces or two environments."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import webencodings

from fleet_coordinator.analysis.kernels.timeline import Timeline
from fleet_coordinator.diff.dumps import DumpDiff
from fleet_coordinator.diff.environments import EnvironmentDiff
from fleet_coordinator.diff.traces import TraceDiff
from fleet_coordinator.errors import InputError
from fleet_coordinator.spec.environments import collect_env, dumps
from fleet_coordinator.spec.environments.collect_env import Dump
from fleet_coordinator.spec.environments.files import FORMS, MOST_BYTES, UnknownForm, read_listing
from fleet_coordinator.spec.environments.folders import is_environment
from fleet_coordinator.spec.environments.listing import Listing
from fleet_coordinator.traces.files import kind_of, read_files, read_trace
from fleet_coordinator.traces.trace import Trace
from fleet_proto.errors import as_text

_LONGEST_NAME = 40

Diff = TraceDiff | DumpDiff | EnvironmentDiff


@dataclass(frozen=True)
class _Environment:
    # Two dumps are compared line by line, even if one of them is too damaged to give a listing.
    listing: Listing | InputError
    dump: Dump | None = None

    def checked(self) -> Listing:
        if isinstance(self.listing, InputError):
            raise self.listing
        return self.listing

    @property
    def kind(self) -> str:
        return "a collect_env dump" if self.dump else f"an environment ({self.checked().form})"


def diff_files(first: Path, second: Path) -> Diff:
    for path in (first, second):
        if not path.exists():
            raise InputError(f"{path} does not exist", "give two traces, two folders of them, or two environments")
    ours, theirs, names = _read(first), _read(second), short_names(first, second)
    if isinstance(ours, _Environment) and isinstance(theirs, _Environment):
        if ours.dump and theirs.dump:
            return DumpDiff(ours.dump, theirs.dump, names)
        return EnvironmentDiff.of(ours.checked(), theirs.checked(), names)
    if isinstance(ours, Trace) and isinstance(theirs, Trace):
        if ours.device != theirs.device:
            lacking, other = (first, second) if ours.device == "CPU" else (second, first)
            raise InputError(
                f"{lacking} is a trace with no kernels, and {other} has some",
                "give two traces of a GPU, recorded with ProfilerActivity.CUDA, or two of a CPU alone",
            )
        return TraceDiff.of(Timeline(names[0], ours), Timeline(names[1], theirs))
    kinds = [f"a trace from {each.source}" if isinstance(each, Trace) else each.kind for each in (ours, theirs)]
    raise InputError(
        f"the files are of different kinds: {first} is {kinds[0]}, and {second} {kinds[1]}",
        "give two traces, or two environments",
    )


def _read(path: Path) -> Trace | _Environment:
    try:
        if path.is_dir():
            return _Environment(read_listing(path)) if is_environment(path) else read_trace(path)
        with _seekable(path) as file:
            return _read_environment(path, file) or read_files(((file, str(path)),), allow_cpu=True)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}", "check that file") from None


def _read_environment(path: Path, file: Path) -> _Environment | None:
    """Returns None for what may be a trace. `file` has the content of `path`, which may be a pipe."""
    kind, size = kind_of(file), file.stat().st_size
    if kind == "empty" and path.suffix.lower() not in (".json", ".gz", ".sqlite"):
        raise InputError(f"{path} is empty", "check that the command that wrote it succeeded, and save it again")
    if kind not in ("json", "other") or size > MOST_BYTES:
        return None
    with file.open("rb") as stream:
        head = stream.read(1 << 12)
    is_list = re.search(rb'"(version|dependencies|channels)"', head) and not re.search(
        rb'"(ph|traceEvents|schemaVersion)"', head
    )
    if head.startswith(b"\x1f\x8b") or (kind == "json" and not is_list):
        return None
    text = webencodings.decode(file.read_bytes(), "utf-8")[0]
    try:
        listing = read_listing(path, file)
    except InputError as error:
        if dump := _dump(text, size):
            return _Environment(error, dump)
        if isinstance(error, UnknownForm) and kind == "json":
            return None
        # Null bytes alone make no binary file: UTF-16 without its mark has them, and its error says what to do.
        if isinstance(error, UnknownForm) or ("\0" in text and "\N{REPLACEMENT CHARACTER}" in text):
            hint = f"give a trace of torch.profiler or Nsight Systems, or {FORMS}"
            raise InputError(f"{path} is not a trace, and no environment file that fleet knows", hint) from None
        raise
    return _Environment(listing, _dump(text, size) if listing.form == dumps.FORM else None)


def _dump(text: str, size: int) -> Dump | None:
    return collect_env.parse(text) if size <= collect_env.MOST_BYTES else None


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
    stem = (
        last
        if path.is_dir()
        else re.sub(r"(?i)(?<=.)(\.pt\.trace)?\.(json|sqlite3?|db|txt|log|md|ya?ml)(\.gz)?$", "", last)
    )
    return folders if stem == "trace" and path.is_file() else [stem, *folders]
