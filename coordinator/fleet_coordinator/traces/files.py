"""Recognises trace files by their content, and reads one trace from a file, a folder or a run's stored files."""

import contextlib
import gzip
import re
import shlex
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Literal, cast, get_args

from fleet_coordinator.errors import InputError
from fleet_coordinator.traces.events import MOST_UNPACKED_BYTES, Recording, TooLarge
from fleet_coordinator.traces.trace import Device, Trace

Kind = Literal["empty", "json", "sqlite", "nsys-rep", "other"]

_SUFFIXES = (".json", ".gz", ".sqlite", ".sqlite3", ".db", ".nsys-rep", ".qdrep")
_SUPPORTED_FORMATS = "fleet reads torch.profiler's JSON, Nsight Systems' reports and exports, and collect_env's output"


class NotATrace(InputError):
    """The file is of some other kind."""


class NoKernels(InputError):
    """The file is a trace, but has no GPU kernels."""


def open_decompressed(path: Path) -> IO[bytes]:
    """Opens a file for reading, and decompresses it on the fly if it is gzipped."""
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_packed else path.open("rb")


def kind_of(path: Path) -> Kind:
    try:
        with open_decompressed(path) as file:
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


def read_recording(path: Path, shown: str) -> Recording:
    # The readers and NumPy are imported late, so that commands that read no trace start quickly.
    from fleet_coordinator.traces.formats import kineto, nsys
    from fleet_coordinator.traces.formats.chrome_json import NoTrace

    kind = kind_of(path)
    if kind == "empty":
        raise InputError(f"{shown} is empty", "its profiler may have been stopped before it wrote; record it again")
    try:
        if kind == "nsys-rep":
            with _exported(path, shown) as export:
                return nsys.read(export)
        if kind == "sqlite":
            with _unpacked(path) as plain:
                return nsys.read(plain)
        if kind == "json":
            with open_decompressed(path) as stream:
                return kineto.read(stream)
    except TooLarge as limit:
        raise InputError(f"{shown} is too large: the limit is {limit}", "record fewer steps") from None
    except NoTrace:
        pass
    what = {"json": "JSON without `traceEvents`", "sqlite": "SQLite without Nsight Systems' tables"}.get(kind)
    raise NotATrace(f"{shown} is {f'{what}, and so ' if what else ''}not a trace", _SUPPORTED_FORMATS)


@contextlib.contextmanager
def _exported(path: Path, shown: str) -> Iterator[Path]:
    """Yields a report's SQLite export. nsys needs the right suffix and may write beside it, so it gets a symlink."""
    export = ["export", "--type", "sqlite", "--output"]
    program = shutil.which("nsys")
    if program is None:
        command = shlex.join(["nsys", *export, str(Path(shown).with_suffix(".sqlite")), shown])
        raise InputError(
            f"{shown} is an Nsight Systems report, which only nsys can read",
            f"put nsys on PATH, or export it where nsys is: {command}",
        )
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder, _unpacked(path) as plain:
        suffix = ".qdrep" if ".qdrep" in path.suffixes else ".nsys-rep"
        report, output = Path(folder, f"report{suffix}"), Path(folder, "report.sqlite")
        report.symlink_to(plain.resolve())
        words = [program, *export, str(output), str(report)]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode or not output.exists():
            output_text = " ".join((done.stderr or done.stdout).replace(str(report), shown).split())[-300:]
            raise InputError(
                f"{shown} is an Nsight Systems report that nsys could not export: {output_text}",
                "check that the file is whole, and that nsys is at least as new as the one that recorded it",
            )
        yield output


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Yields the path of a decompressed copy, or the path itself if the file is not gzipped."""
    with open_decompressed(path) as source:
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
    """Reads a trace file, or a folder that has one file for each rank."""
    if not path.is_dir():
        return read_files([(path, str(path))], allow_cpu=True)
    visible = (file for file in path.iterdir() if not file.name.startswith("."))
    files = [file for file in visible if file.is_file() and file.name.endswith(_SUFFIXES)]
    exported = {file.stem for file in files if file.suffix == ".sqlite"}
    files = [file for file in files if not (file.suffix in (".nsys-rep", ".qdrep") and file.stem in exported)]
    if not files:
        raise InputError(f"{path} holds no traces", "a folder needs a .json, .json.gz or .sqlite file for each rank")
    files.sort(key=lambda file: _natural_sort_key(file.name))
    return read_files([(file, str(file)) for file in files], allow_cpu=True)


def _natural_sort_key(name: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", name)]


def read_files(files: Sequence[tuple[Path, str]], allow_cpu: bool = False) -> Trace:
    """Reads one trace from pairs of a path and the name that messages use for it. Unusable files are skipped.

    With `allow_cpu`, files without any kernels give a CPU-only trace of their ops.
    """
    from fleet_coordinator.traces.reduction.ranks import ranks_of

    traces = {device: Trace("", [], device=device) for device in get_args(Device)}
    errors, sources = [], set()
    for path, shown in files:
        try:
            recording = read_recording(path, shown)
        except InputError as error:
            errors.append(error)
            continue
        if no_kernels := _no_kernels_error(recording, shown):
            errors.append(no_kernels)
            # Kernels come after ops in the file, so a truncated GPU trace must not pass for a CPU-only one.
            if not allow_cpu or any(events.is_truncated and events.calls for events in recording.processes):
                continue
        trace, named = traces["CPU" if no_kernels else "GPU"], re.search(r"(?i)rank[-_ ]?(\d{1,6})", Path(shown).name)
        for events in (events for events in recording.processes if (events.ops if no_kernels else events.kernels)):
            guess = int(named[1]) if named and len(recording.processes) == 1 else len(trace.ranks)
            trace.ranks.extend(ranks_of(events, f"rank {guess if events.rank is None else events.rank}"))
        trace.facts.update(recording.facts)
        trace.flaws.extend(f"{shown} {flaw}" for flaw in recording.flaws)
        sources.add((trace.device, recording.source))
    trace = traces["GPU" if traces["GPU"].ranks else "CPU"]
    if not trace.ranks:
        # The most helpful error is that of a report that needs nsys, and next that of a trace without kernels.
        raise max(errors, key=lambda error: ("Nsight Systems report" in error.message, isinstance(error, NoKernels)))
    # A folder often holds settings and results beside its traces, so files that are not traces get no warning.
    expected = (NotATrace, NoKernels) if trace.device == "CPU" else (NotATrace,)
    trace.flaws.extend(f"{error.message}, and was left out" for error in errors if not isinstance(error, expected))
    source = " and ".join(sorted(source for device, source in sources if device == trace.device))
    return replace(trace, source=source, ranks=sorted(trace.ranks, key=lambda rank: _natural_sort_key(rank.name)))


def _no_kernels_error(recording: Recording, shown: str) -> NoKernels | None:
    if any(events.kernels for events in recording.processes):
        return None
    if any("truncated" in flaw for flaw in recording.flaws):
        return NoKernels(f"{shown} is truncated, and has no kernels before the cut", "copy or record it again")
    if recording.source == "Kineto" and not any(events.ops or events.calls for events in recording.processes):
        return NoKernels(f"{shown} is an empty trace: it has no kernels and no ops", "check the profiler's schedule")
    how = "ProfilerActivity.CUDA" if recording.source == "Kineto" else "--trace=cuda"
    return NoKernels(f"{shown} is a trace with no kernels", f"record it with {how}, while the GPU is at work")
