"""Python stacks by the shipped py-spy, and native samples too where the host has no perf."""

from __future__ import annotations

import collections
import re
from dataclasses import dataclass, field
from typing import Iterable, Tuple

from fleet_agent.symbols import short_symbol
from fleet_proto.evidence_pb2 import NativeSamples
from fleet_proto.protocol import INTERPRETER

READY = "Sampling process"

_FRAME = re.compile(r"(.*?) \((?!anonymous namespace\))([/<].*?|[^()]*?)(?::\d+)?\)")
_TIMED_LOOP = "/fleet_agent/probe/timing.py"

# A file and a name.
Function = Tuple[str, str]


@dataclass
class Stacks:
    # By whether they are of another thread than the workload's caller, and their functions, the outermost first.
    python: collections.Counter[tuple[bool, tuple[Function, ...]]] = field(default_factory=collections.Counter)
    native: list[NativeSamples] = field(default_factory=list)


def record_arguments(py_spy: str, pid: int, hertz: int, output: str, native: bool) -> list[str]:
    """Only native stacks need the process to be paused."""
    return [
        *(py_spy, "record", f"--pid={pid}", f"--rate={hertz}", "--format=raw", f"--output={output}"),
        *("--idle", "--threads", "--full-filenames", "--function", "--native" if native else "--nonblocking"),
    ]


def _is_python(file: str) -> bool:
    return file.endswith(".py") or file.startswith("<")


def read_stacks(lines: Iterable[str], native: bool, probe: str) -> Stacks:
    """From lines of "THREAD;NAME (FILE:LINE);… COUNT". The probe's own frames, and its time between calls, are cut."""
    stacks = Stacks()
    leaves: collections.Counter[Function] = collections.Counter()
    for line in lines:
        text, _, count = line.rstrip("\n").rpartition(" ")
        frames = [(frame[2], frame[1]) for frame in map(_FRAME.fullmatch, text.split(";")[1:]) if frame]
        own = [place for place, (file, _) in enumerate(frames) if file.startswith(probe)]
        if not count.isdigit() or not frames or (own and not frames[own[-1]][0].endswith(_TIMED_LOOP)):
            continue
        inner = frames[own[-1] + 1 :] if own else frames
        functions = tuple(frame for frame in inner if not native or _is_python(frame[0]))
        stacks.python[not own, functions] += int(count)
        if native and own:
            # py-spy leaves out the interpreter's own frames.
            file, name = frames[-1]
            leaves[(INTERPRETER, "") if _is_python(file) else (file, "" if name[:2] == "0x" else name)] += int(count)
    stacks.native = [
        NativeSamples(library=file, symbol=short_symbol(name), samples=count)
        for (file, name), count in leaves.most_common()
    ]
    return stacks
