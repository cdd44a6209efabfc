"""Python stacks by the shipped py-spy, and native samples too where the host has no perf."""

from __future__ import annotations

import collections
import re
from dataclasses import dataclass, field
from typing import Iterable, Tuple

from fleet_agent.profiling.symbols import short_symbol
from fleet_proto.protocol import INTERPRETER
from fleet_proto.schema.evidence_pb2 import NativeSamples

READY = "Sampling process"

_FRAME = re.compile(r"(.*?) \((?!anonymous namespace\))([/<].*?|[^()]*?)(?::\d+)?\)")
_TIMED_LOOP = "/fleet_agent/probe/workloads/timing.py", "/fleet_agent/probe/workloads/lazy.py"
_HOOK, _HOOKED = "/fleet_agent/probe/hook/sitecustomize.py", "/fleet_agent/probe/programs/hooked.py"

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


def is_in_timed_call(innermost_probe_file: str) -> bool:
    return innermost_probe_file.endswith(_TIMED_LOOP)


def is_importing(functions: Iterable[Function]) -> bool:
    return any(file.startswith("<frozen importlib._bootstrap") or file.endswith(_HOOK) for file, _ in functions)


def read_stacks(lines: Iterable[str], native: bool, probe: str, timed_loop_only: bool = True) -> Stacks:
    """From lines of "THREAD;NAME (FILE:LINE);… COUNT". The probe's own frames, and its own time, are cut."""
    stacks = Stacks()
    leaves: collections.Counter[tuple[str, str, bool]] = collections.Counter()
    for line in lines:
        text, _, count = line.rstrip("\n").rpartition(" ")
        frames = [(frame[2], frame[1]) for frame in map(_FRAME.fullmatch, text.split(";")[1:]) if frame]
        own = [place for place, (file, _) in enumerate(frames) if file.startswith(probe) and not file.endswith(_HOOK)]
        is_probes = own and (
            not is_in_timed_call(frames[own[-1]][0]) if timed_loop_only else frames[own[0]][0].endswith(_HOOKED)
        )
        if not count.isdigit() or not frames or is_probes:
            continue
        inner = frames[own[-1] + 1 :] if own else frames
        functions = tuple(frame for frame in inner if not native or _is_python(frame[0]))
        is_other = not own and (timed_loop_only or not functions or functions[0][0].endswith("/threading.py"))
        stacks.python[is_other, functions] += int(count)
        if native and not is_other:
            # py-spy leaves out the interpreter's own frames.
            file, name = frames[-1]
            leaf = (INTERPRETER, "") if _is_python(file) else (file, "" if name[:2] == "0x" else name)
            leaves[(*leaf, not timed_loop_only and is_importing(functions))] += int(count)
    stacks.native = [
        NativeSamples(library=file, symbol=short_symbol(name), in_startup=early, samples=count)
        for (file, name, early), count in leaves.most_common()
    ]
    return stacks
