"""A sampled stack, whoever took it, and the removal of the probe's own frames."""

from __future__ import annotations

import collections
import re
from pathlib import Path
from typing import Counter, Iterable, NamedTuple, Sequence

from fleet_agent.probe.messages import PHASE_PREFIX, Frame
from fleet_agent.profiling.startup import HOOK_FILE

PROBE = f"{Path(__file__).parents[1]}/probe/"
# The probe's files that call the measured code, for a workload's calls and for its set-up.
CALLING = "/probe/workloads/timing.py", "/probe/workloads/lazy.py", "/probe/workloads/benchmarks.py"
SETTING_UP = "/probe/workloads/loading.py", "/probe/workloads/asv_suites.py", "/probe/workloads/pytest_suites.py"
# These wrap what the measured code calls, and so may stand anywhere on a stack.
_WRAPPERS = "/probe/profilers/activity.py", "/probe/profilers/frames.py"
_PROGRAMS_PROBE = "/probe/hooked.py"
# The library that the kernel maps into every process, for reading the clocks.
VDSO = "[vdso]"
_NATIVE_FILE = re.compile(r"\.(so[\d.]*|[ch](c|h|pp|xx)?|tcc|in[cl]|src|rs|pyx|px[di]|[fF](90)?|[sS]|asm|go|cu)$")


class Stack(NamedTuple):
    # From the outermost to the innermost. A native frame has its library or its source file as its file.
    frames: tuple[Frame, ...]
    is_other_thread: bool = False
    phase: str = ""


def is_python(file: str) -> bool:
    """A script may have any name, so a file is Python's unless it looks like a library or like native source."""
    return file.endswith((".py", ">")) or not (file == VDSO or _NATIVE_FILE.search(file))


def measured_part(frames: Sequence[Frame], callers: tuple[str, ...], probe: str = PROBE) -> Stack | None:
    """Drops the probe's frames. Returns None for a sample of the probe's own work.

    In a workload, only what the probe calls from the files in `callers` is measured. A program has no `callers`.
    """
    frames = [frame for frame in frames if not (frame[0].startswith(probe) and frame[0].endswith(_WRAPPERS))]
    own = [at for at, (file, _, _) in enumerate(frames) if file.startswith(probe) and not file.endswith(HOOK_FILE)]
    if own and (not frames[own[-1]][0].endswith(callers) if callers else frames[own[0]][0].endswith(_PROGRAMS_PROBE)):
        return None
    marks = [file[len(PHASE_PREFIX) : -1] for file, _, _ in frames if file.startswith(PHASE_PREFIX)]
    inner = tuple(frame for frame in frames[own[-1] + 1 if own else 0 :] if not frame[0].startswith(PHASE_PREFIX))
    outermost = next((file for file, _, _ in inner if is_python(file)), "")
    is_other = not own and (bool(callers) or not outermost or outermost.endswith("/threading.py"))
    return Stack(inner, is_other, bytes.fromhex(marks[0]).decode() if marks else "")


def of_timed_calls(stacks: Counter[Stack], counts: Iterable[tuple[str, str, float]]) -> Counter[Stack]:
    """Drops the stacks that begin in a function which no timed call runs, unless they are another thread's.

    py-spy reads a running process, and so now and then joins a set-up's frames to those of the call before or after it.
    """
    called = {(file, name.rpartition(".")[2]) for file, name, _ in counts}

    def is_timed(stack: Stack) -> bool:
        file, name, _ = next((frame for frame in stack.frames if is_python(frame[0])), ("", "", 0))
        return not file or file.endswith("/threading.py") or (file, name.rpartition(".")[2]) in called

    return collections.Counter({stack: count for stack, count in stacks.items() if is_timed(stack)})
