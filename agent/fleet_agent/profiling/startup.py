"""Divides a program's time into Python's start-up, the main phase, and the interpreter's exit.

probe/hook/sitecustomize.py defines start-up: the interpreter's own start, and each import in a main thread, which the
hook wraps in `_timed_import`. Times and perf's samples are placed by the spans that the hook notes. py-spy's samples
have no timestamps, so they are placed by whether the same hook is on their stack.
"""

from __future__ import annotations

import bisect
import contextlib
from typing import Callable, Iterable

from fleet_agent.probe.messages import Frame
from fleet_agent.processes.trees import ExitReport

HOOK_FILE = "/fleet_agent/probe/hook/sitecustomize.py"


def is_startup_stack(frames: Iterable[Frame], is_main_thread: bool) -> bool:
    return is_main_thread and any(name == "_timed_import" or file.endswith(HOOK_FILE) for file, name, _ in frames)


class Startup:
    def __init__(self, notes: Iterable[str], exit_report: ExitReport, clock: Callable[[float], float] = float) -> None:
        """Parses the hook's lines of "PID BEGAN ENDED EARLIER". Spans of different processes may overlap.

        `clock` converts those times and the report's, so that a program's pauses can be left out.
        """
        spans, executed, exit_began = [], clock(exit_report.began), clock(exit_report.ended)
        for note in notes:
            with contextlib.suppress(ValueError):
                pid, began, ended, earlier = map(float, note.split())
                if ended > 0:
                    spans.append((clock(began) - earlier, clock(ended)))
                elif pid == exit_report.pid:
                    exit_began = clock(min(began, exit_report.ended))

        # The main phase is what the spans leave uncovered. These are the beginnings and ends of its parts, in turn.
        self._main_edges = [executed]
        self.seconds = 0.0
        for began, ended in sorted(spans):
            began, ended = max(began, self._main_edges[-1]), min(ended, exit_began)
            if began < ended:
                self._main_edges += [began, ended]
                self.seconds += ended - began
        self._main_edges.append(exit_began)
        self.main_seconds = exit_began - executed - self.seconds

    def is_outside_main(self, moment: float) -> bool:
        """Whether a time.monotonic() lies in the start-up or the exit, which profiles count together."""
        return bisect.bisect(self._main_edges, moment) % 2 == 0
