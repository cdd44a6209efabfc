"""Builds the command lines of the host's perf, and parses its native samples."""

from __future__ import annotations

import bisect
import collections
import functools
import re
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

from fleet_agent.profiling.perf_addresses import Location, Mappings
from fleet_agent.profiling.symbols import short_symbol
from fleet_agent.profiling.vectors import vector_bits
from fleet_proto.schema.evidence_pb2 import NativeSamples

READY = "fleet-perf-ready"
# This option saves a second at every exit of perf, but old releases lack it.
QUICK = "--no-bpf-event"
OWN_CLOCK = "--clockid=CLOCK_MONOTONIC"

_FRAME = re.compile(r"\s+([0-9a-f]+) (.*?) ?\((/.*|\[[^\]]*\]|inlined)\)")
_SYSTEM_CALL = re.compile(r"(?:__(?:x64|arm64|do|se)_sys|sys|SyS)_(\w+)")
_PAGE_FAULT = re.compile(r"page_fault|do_user_addr_fault|do_translation_fault|do_mem_abort")
_KERNEL_ADDRESSES = 1 << 63
_NOTABLE_PROCESS = 0.05


def record_arguments(perf: str, pids: list[int], hertz: int, data: str, options: list[str]) -> list[str]:
    """Uses cpu-clock, since clouds seldom offer hardware counters. The command prints READY once perf is sampling."""
    return [
        *(perf, "record", "--event=cpu-clock", f"--freq={hertz}", "-g", "--no-buildid", "--no-buildid-cache"),
        *(*options, f"--output={data}", f"--pid={','.join(map(str, pids))}"),
        *("--", "/bin/sh", "-c", f"echo {READY}; exec sleep 100000"),
    ]


def script_arguments(perf: str, data: str, text: str, options: list[str]) -> list[str]:
    script = [
        perf,
        "script",
        f"--input={data}",
        "--fields=pid,time,event,ip,sym,dso",
        "--show-mmap-events",
        *(["--no-inline"] if QUICK in options else []),
    ]
    return ["/bin/sh", "-c", 'out=$1; shift; exec "$@" >"$out"', "sh", text, *script]


def _samples(lines: Iterable[str]) -> Iterator[tuple[str, list[tuple[int, str, str]]]]:
    """Yields each sample's header line, and its frames from the innermost to the first one outside the kernel."""
    event = ""
    frames: list[tuple[int, str, str]] = []
    for line in lines:
        frame = _FRAME.fullmatch(line.rstrip("\n"))
        if frame is None:
            if frames:
                yield event, frames
            event, frames = line.strip(), []
        elif not frames or frames[-1][0] >= _KERNEL_ADDRESSES:
            frames.append((int(frame[1], 16), "" if frame[2] == "[unknown]" else frame[2], frame[3]))
    if frames:
        yield event, frames


def _kernel_entry(symbols: list[str]) -> str:
    for symbol in reversed(symbols):
        call = _SYSTEM_CALL.match(symbol)
        if call or _PAGE_FAULT.search(symbol):
            return call[1] if call else "page fault"
    return "other"


def read_samples(
    lines: Iterable[str],
    in_startup: Callable[[float], bool] | None = None,
    names: Mapping[int, str] = {},
    spans: Sequence[float] = (),
) -> tuple[list[NativeSamples], bool]:
    """Returns the samples by library and symbol, and whether perf was allowed to see into the kernel.

    `names` has the names of the processes. They are kept only if several processes do a notable part of the work.
    If there are `spans`, they are beginnings and ends in turn, and only the samples inside them count.
    """
    seen: collections.Counter[tuple[Location, str, str, bool]] = collections.Counter()
    mappings, sees_kernel = Mappings(), True
    for event, frames in _samples(line for line in lines if not mappings.add(line)):
        inside = [symbol for address, symbol, _ in frames if address >= _KERNEL_ADDRESSES]
        if ":u" in event or (len(inside) > 1 and not any(inside)):
            sees_kernel = False
        address, symbol, library = frames[-1] if len(frames) > len(inside) else (0, "", "")
        if not library.startswith(("/", "[vdso")) or re.match(r"/tmp/perf-\d+\.map|//anon|/memfd:", library):
            library = ""
        pid, moment = event.partition(":")[0].split()
        if spans and bisect.bisect(spans, float(moment)) % 2 == 0:
            continue
        is_startup = bool(in_startup and in_startup(float(moment)))
        seen[Location(int(pid), library, address), symbol, _kernel_entry(inside) if inside else "", is_startup] += 1

    counts: collections.Counter[tuple[str, str, str, int, bool, str]] = collections.Counter()
    offsets = mappings.offsets({location for location, *_ in seen})
    width_at = functools.lru_cache(maxsize=None)(vector_bits)
    by_name: collections.Counter[str] = collections.Counter()
    for (location, *_), count in seen.items():
        by_name[names.get(location.pid, "")] += count
    notable = [name for name, count in by_name.items() if name and count > _NOTABLE_PROCESS * sum(seen.values())]
    names = names if notable[1:] else {}
    for (location, symbol, entry, is_startup), count in seen.items():
        bits = width_at(location.library, offsets[location]) if location in offsets and not entry else 0
        counts[location.library, short_symbol(symbol), entry, bits, is_startup, names.get(location.pid, "")] += count
    fields = "library", "symbol", "kernel_entry", "vector_bits", "in_startup", "process"
    rows: Iterator[dict[str, Any]] = (dict(zip(fields, key), samples=count) for key, count in counts.most_common())
    return [NativeSamples(**row) for row in rows], sees_kernel
