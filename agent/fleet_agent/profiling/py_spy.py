"""Builds py-spy's command line, and parses its stacks. Without perf, py-spy gives the native samples too."""

from __future__ import annotations

import collections
import re
from typing import Iterable

from fleet_agent.profiling.stacks import PROBE, Stack, measured_part

READY = "Sampling process"

_GARBLED = re.compile(r"[\x00-\x08\x0e-\x1f]")
_FRAME = re.compile(r"(.*?) \((?!anonymous namespace\))([/<].*?|[^()]*?)(?::(\d+))?\)")


def record_arguments(py_spy: str, pid: int, hertz: int, output: str, native: bool) -> list[str]:
    """py-spy must pause the process for native stacks, and otherwise does not."""
    return [
        *(py_spy, "record", f"--pid={pid}", f"--rate={hertz}", "--format=raw", f"--output={output}"),
        *("--idle", "--threads", "--full-filenames", "--native" if native else "--nonblocking"),
    ]


def read_stacks(lines: Iterable[str], callers: tuple[str, ...], probe: str = PROBE) -> collections.Counter[Stack]:
    """Parses lines of "THREAD;NAME (FILE:LINE);… COUNT". See `measured_part` for `callers`."""
    stacks: collections.Counter[Stack] = collections.Counter()
    for line in lines:
        text, _, count = line.rstrip("\n").rpartition(" ")
        found = filter(None, map(_FRAME.fullmatch, text.split(";")[1:]))
        # A function without a symbol is named by its address, which means nothing in another process.
        frames = [(each[2], "" if each[1][:2] == "0x" else each[1], int(each[3] or 0)) for each in found]
        # py-spy reads a running process, and so now and then takes freed memory for a name.
        is_sound = count.isdigit() and not _GARBLED.search(text)
        stack = measured_part(frames, callers, probe) if is_sound and frames else None
        if stack:
            stacks[stack] += int(count)
    return stacks
