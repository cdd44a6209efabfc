"""Tells what a file is by its content, and reads one trace from a file, a folder or a run's files."""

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
_WHAT_IT_TAKES = "fleet reads torch.profiler's JSON, Nsight Systems' reports and exports, and collect_env's output"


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
            with opened(path) as stream:
                return kineto.read(stream)
    except TooLarge as limit:
        raise InputError(f"{shown} is too large: the limit is {limit}", "record fewer steps") from None
    except NoTrace:
        pass
    what = {"json": "JSON without `traceEvents`", "sqlite": "SQLite without Nsight Systems' tables"}.get(kind)
    raise InputError(f"{shown} is {f'{what}, and so ' if what else ''}no trace", _WHAT_IT_TAKES)


@contextlib.contextmanager
def _exported(path: Path, shown: str) -> Iterator[Path]:
    """nsys goes by a report's suffix, and may write beside it. So it gets a link in a folder of its own."""
    export = ["export", "--type", "sqlite", "--output"]
    program = shutil.which("nsys")
    if program is None:
        command = shlex.join(["nsys", *export, str(Path(shown).with_suffix(".sqlite")), shown])
        raise InputError(
            f"{shown} is an Nsight Systems report, which only nsys can read",
            f"put nsys on PATH, or export it where nsys is: {command}",
        )
    with tempfile.TemporaryDirectory(prefix="fleet-") as folder, _unpacked(path) as plain:
        report, output = (Path(folder) / name for name in ("report" + _report_suffix(path), "report.sqlite"))
        report.symlink_to(plain.resolve())
        words = [program, *export, str(output), str(report)]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode or not output.exists():
            said = " ".join((done.stderr or done.stdout).replace(str(report), shown).split())[-300:]
            raise InputError(
                f"{shown} is an Nsight Systems report that nsys could not export: {said}",
                "check that the file is whole, and that nsys is at least as new as the one that recorded it",
            )
        yield output


def _report_suffix(path: Path) -> str:
    return ".qdrep" if ".qdrep" in path.suffixes else ".nsys-rep"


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
        return read_files(((path, str(path)),), or_ops=True)
    files = [
        file for file in path.iterdir() if file.is_file() and file.name.endswith(_SUFFIXES) and file.name[0] != "."
    ]
    exported = {file.stem for file in files if file.suffix == ".sqlite"}
    files = [file for file in files if not (file.suffix in (".nsys-rep", ".qdrep") and file.stem in exported)]
    if not files:
        raise InputError(f"{path} holds no traces", "a folder needs a .json, .json.gz or .sqlite file for each rank")
    return read_files([(file, str(file)) for file in sorted(files, key=lambda file: _natural(file.name))], or_ops=True)


def _natural(name: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", name)]


def read_files(files: Sequence[tuple[Path, str]], or_ops: bool = False) -> Trace:
    """Each comes with the name to call it by. Of several, one that is no trace of a GPU is left out.

    With `or_ops`, files of which none has a kernel give a trace of their ops.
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
        if lack := _lack_of_kernels(recording, shown):
            errors.append(lack)
            # A file that was cut may have lost its kernels, which come after its ops.
            if not or_ops or any(events.is_cut and events.calls for events in recording.processes):
                continue
        trace, named = traces["CPU" if lack else "GPU"], re.search(r"(?i)rank[-_ ]?(\d{1,6})", Path(shown).name)
        for events in (events for events in recording.processes if (events.ops if lack else events.kernels)):
            guess = int(named[1]) if named and len(recording.processes) == 1 else len(trace.ranks)
            trace.ranks.extend(ranks_of(events, f"rank {guess if events.rank is None else events.rank}"))
        trace.facts.update(recording.facts)
        trace.flaws.extend(f"{shown} {flaw}" for flaw in recording.flaws)
        sources.add((trace.device, recording.source))
    trace = traces["GPU" if traces["GPU"].ranks else "CPU"]
    if not trace.ranks:
        raise max(errors, key=lambda error: ("Nsight Systems report" in error.message, isinstance(error, NoKernels)))
    # A folder often holds settings and results beside its traces.
    left_out = (error for error in errors if not (trace.device == "CPU" and isinstance(error, NoKernels)))
    trace.flaws.extend(
        f"{each.message}, and was left out" for each in left_out if not each.message.endswith("no trace")
    )
    source = " and ".join(sorted(source for device, source in sources if device == trace.device))
    return replace(trace, source=source, ranks=sorted(trace.ranks, key=lambda rank: _natural(rank.name)))


def _lack_of_kernels(recording: "Recording", shown: str) -> NoKernels | None:
    if any(events.kernels for events in recording.processes):
        return None
    if any("truncated" in flaw for flaw in recording.flaws):
        return NoKernels(f"{shown} is truncated, and has no kernels before the cut", "copy or record it again")
    if recording.source == "Kineto" and not any(events.ops or events.calls for events in recording.processes):
        return NoKernels(f"{shown} is an empty trace: it has no kernels and no ops", "check the profiler's schedule")
    how = "ProfilerActivity.CUDA" if recording.source == "Kineto" else "--trace=cuda"
    return NoKernels(f"{shown} is a trace with no kernels", f"record it with {how}, while the GPU is at work")
