"""Builds py-spy's command line, and parses its Python stacks. Without perf, py-spy gives the native samples too."""

from __future__ import annotations

import collections
import re
from dataclasses import dataclass, field
from typing import Iterable

from fleet_agent.probe.messages import Function
from fleet_agent.profiling.startup import HOOK_FILE, is_startup_stack
from fleet_agent.profiling.symbols import short_symbol
from fleet_proto.protocol import INTERPRETER
from fleet_proto.schema.evidence_pb2 import NativeSamples

READY = "Sampling process"

_FRAME = re.compile(r"(.*?) \((?!anonymous namespace\))([/<].*?|[^()]*?)(?::\d+)?\)")
_TIMED_LOOP = "/fleet_agent/probe/workloads/timing.py", "/fleet_agent/probe/workloads/lazy.py"
_PROGRAMS_PROBE = "/fleet_agent/probe/hooked.py"


@dataclass
class Stacks:
    # Samples by (is not the thread that calls the workload, functions from the outermost to the innermost).
    python: collections.Counter[tuple[bool, tuple[Function, ...]]] = field(default_factory=collections.Counter)
    native: list[NativeSamples] = field(default_factory=list)


def record_arguments(py_spy: str, pid: int, hertz: int, output: str, native: bool) -> list[str]:
    """py-spy must pause the process for native stacks, and otherwise does not."""
    return [
        *(py_spy, "record", f"--pid={pid}", f"--rate={hertz}", "--format=raw", f"--output={output}"),
        *("--idle", "--threads", "--full-filenames", "--function", "--native" if native else "--nonblocking"),
    ]


def _is_python(file: str) -> bool:
    return file.endswith(".py") or file.startswith("<")


def is_in_timed_call(innermost_probe_file: str) -> bool:
    return innermost_probe_file.endswith(_TIMED_LOOP)


def read_stacks(lines: Iterable[str], native: bool, probe: str, timed_loop_only: bool = True) -> Stacks:
    """Parses lines of "THREAD;NAME (FILE:LINE);… COUNT". Drops the probe's frames, and samples of its own work."""
    stacks = Stacks()
    leaves: collections.Counter[tuple[str, str, bool]] = collections.Counter()
    for line in lines:
        text, _, count = line.rstrip("\n").rpartition(" ")
        frames = [(frame[2], frame[1]) for frame in map(_FRAME.fullmatch, text.split(";")[1:]) if frame]
        own = [at for at, (file, _) in enumerate(frames) if file.startswith(probe) and not file.endswith(HOOK_FILE)]
        is_probes_work = own and (
            not is_in_timed_call(frames[own[-1]][0]) if timed_loop_only else frames[own[0]][0].endswith(_PROGRAMS_PROBE)
        )
        if not count.isdigit() or not frames or is_probes_work:
            continue
        inner = frames[own[-1] + 1 :] if own else frames
        functions = tuple(frame for frame in inner if not native or _is_python(frame[0]))
        is_other = not own and (timed_loop_only or not functions or functions[0][0].endswith("/threading.py"))
        stacks.python[is_other, functions] += int(count)
        if native and not is_other:
            # py-spy leaves out the interpreter's own frames.
            file, name = frames[-1]
            leaf = (INTERPRETER, "") if _is_python(file) else (file, "" if name[:2] == "0x" else name)
            leaves[(*leaf, not timed_loop_only and is_startup_stack(functions, is_main_thread=True))] += int(count)
    stacks.native = [
        NativeSamples(library=file, symbol=short_symbol(name), in_startup=early, samples=count)
        for (file, name, early), count in leaves.most_common()
    ]
    return stacks
