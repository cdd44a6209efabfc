"""Tells what a file is by its content, and reads one trace from a file, a folder or a run's files."""

import contextlib
import gzip
import re
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Literal, cast

from fleet_coordinator.errors import InputError
from fleet_coordinator.traces.events import MOST_UNPACKED_BYTES, Recording, TooLarge
from fleet_coordinator.traces.trace import Rank, Trace

Kind = Literal["empty", "json", "sqlite", "nsys-rep", "other"]

_SUFFIXES = (".json", ".gz", ".sqlite", ".sqlite3", ".db", ".nsys-rep", ".qdrep")
_WHAT_IT_TAKES = "fleet reads torch.profiler's JSON, Nsight Systems' SQLite export, and collect_env's output"


class NoKernels(InputError):
    pass


def opened(path: Path) -> IO[bytes]:
    """Unpacked, if it is gzipped."""
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_packed else path.open("rb")


def kind_of(path: Path) -> Kind:
    try:
        with opened(path) as file:
            head = file.read1(1 << 14)  # type: ignore[attr-defined]
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a gzip file that is damaged from its start", "copy or pack it again") from None
    if head.startswith(b"SQLite format 3\0"):
        return "sqlite"
    if head.startswith(b"NVIDIA Tegra Profiler Report") or path.suffix in (".nsys-rep", ".qdrep"):
        return "nsys-rep"
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    is_json = re.match(rb'\{\s*(["}]|$)|\[\s*([]{]|$)', text)
    return "empty" if not text and len(head) < 1 << 14 else "json" if is_json else "other"


def read_recording(path: Path, shown: str) -> "Recording":
    import shlex

    from fleet_coordinator.traces import kineto, nsys
    from fleet_coordinator.traces.chrome_json import NoTrace

    kind = kind_of(path)
    if kind == "empty":
        raise InputError(f"{shown} is empty", "its profiler may have been stopped before it wrote; record it again")
    if kind == "nsys-rep":
        command = shlex.join(
            ["nsys", "export", "--type", "sqlite", "--output", str(path.with_suffix(".sqlite")), shown]
        )
        raise InputError(f"{shown} is an Nsight Systems report, which only nsys can read", f"export it: {command}")
    try:
        if kind == "sqlite":
            with _unpacked(path) as plain:
                return nsys.read(plain)
        if kind == "json":
            with opened(path) as stream:
                return kineto.read(stream)
    except TooLarge as limit:
        raise InputError(f"{shown} is too large: the limit is {limit}", "record fewer steps") from None
    except NoTrace:
        pass
    what = {"json": "JSON without `traceEvents`", "sqlite": "SQLite without Nsight Systems' tables"}.get(kind)
    raise InputError(f"{shown} is {f'{what}, and so ' if what else ''}no trace", _WHAT_IT_TAKES)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    with opened(path) as source:
        if not isinstance(source, gzip.GzipFile):
            yield path
            return
        with tempfile.NamedTemporaryFile(prefix="fleet-") as copy:
            with contextlib.suppress(EOFError, zlib.error, gzip.BadGzipFile):
                while copy.write(source.read1(1 << 20)):
                    if copy.tell() > MOST_UNPACKED_BYTES:
                        raise TooLarge(f"{MOST_UNPACKED_BYTES >> 30} GiB")
            copy.flush()
            yield Path(copy.name)


def read_trace(path: Path) -> Trace:
    """A folder has a file for each rank."""
    if not path.is_dir():
        return read_files(((path, str(path)),))
    files = [
        file for file in path.iterdir() if file.is_file() and file.name.endswith(_SUFFIXES) and file.name[0] != "."
    ]
    exported = {file.stem for file in files if file.suffix == ".sqlite"}
    files = [file for file in files if not (file.suffix in (".nsys-rep", ".qdrep") and file.stem in exported)]
    if not files:
        raise InputError(f"{path} holds no traces", "a folder needs a .json, .json.gz or .sqlite file for each rank")
    return read_files(tuple((file, str(file)) for file in sorted(files, key=lambda file: _natural(file.name))))


def _natural(name: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", name)]


def read_files(files: Sequence[tuple[Path, str]]) -> Trace:
    """Each comes with the name to call it by. Of several, one that is no trace of a GPU is left out."""
    from fleet_coordinator.traces.ranks import ranks_of

    ranks: list[Rank] = []
    facts: dict[str, str] = {}
    flaws, sources, errors = [], set(), []
    for path, shown in files:
        try:
            recording = read_recording(path, shown)
            _check_kernels(recording, shown)
        except InputError as error:
            errors.append(error)
            continue
        named = re.search(r"(?i)rank[-_ ]?(\d{1,6})", Path(shown).name)
        for events in (events for events in recording.processes if events.kernels):
            guess = int(named[1]) if named and len(recording.processes) == 1 else len(ranks)
            ranks += ranks_of(events, f"rank {guess if events.rank is None else events.rank}")
        facts |= recording.facts
        flaws += [f"{shown} {flaw}" for flaw in recording.flaws]
        sources.add(recording.source)
    if not ranks:
        raise max(errors, key=lambda error: ("Nsight Systems report" in error.message, isinstance(error, NoKernels)))
    # A folder often holds settings and results beside its traces.
    flaws += [f"{error.message}, and was left out" for error in errors if not error.message.endswith("no trace")]
    return Trace(" and ".join(sorted(sources)), sorted(ranks, key=lambda rank: _natural(rank.name)), facts, flaws)


def _check_kernels(recording: "Recording", shown: str) -> None:
    if any(events.kernels for events in recording.processes):
        return
    if any("truncated" in flaw for flaw in recording.flaws):
        raise NoKernels(f"{shown} is truncated, and has no kernels before the cut", "copy or record it again")
    if recording.source == "Kineto" and not any(events.ops or events.calls for events in recording.processes):
        raise NoKernels(f"{shown} is an empty trace: it has no kernels and no ops", "check the profiler's schedule")
    how = "ProfilerActivity.CUDA" if recording.source == "Kineto" else "--trace=cuda"
    raise NoKernels(f"{shown} is a trace with no kernels", f"record it with {how}, while the GPU is at work")
