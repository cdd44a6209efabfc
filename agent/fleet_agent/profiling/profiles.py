"""Builds a trial's Profile from the samplers' files and the probe's reports."""

from __future__ import annotations

import collections
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Counter, Iterable, Sequence, Tuple

from fleet_agent.probe.messages import PHASE_PREFIX, Activity, Allocation, Observed, PatternUse
from fleet_agent.profiling import perf, py_spy
from fleet_agent.profiling.code_table import CodePlaces, CodeTable
from fleet_agent.profiling.native_frames import NativeFrames
from fleet_agent.profiling.sampling import Samples
from fleet_agent.profiling.stacks import PROBE, Stack, is_python, measured_part, of_timed_calls
from fleet_agent.profiling.startup import Startup, is_startup_stack
from fleet_proto.errors import as_text
from fleet_proto.protocol import INTERPRETER, SERVER
from fleet_proto.schema.evidence_pb2 import Profile, PythonStack

_MOST_STACKS = 4000
_MOST_NATIVE = 4000
_MOST_UNSAMPLED_FUNCTIONS = 2000

_NOT_MEASURED = PROBE, PHASE_PREFIX

# Samples by the index of the process, and the stack.
_Stacks = Counter[Tuple[int, Stack]]


@dataclass(frozen=True)
class SampledCode:
    """What is known of the sampled processes besides their samples."""

    # The processes' sys.path.
    path: Sequence[str] = ()
    # Each has a file, a function, and the function's calls in one call of the workload.
    counts: Sequence[tuple[str, str, float]] | None = None
    # See `measured_part`.
    callers: tuple[str, ...] = ()
    # Set for a program that was sampled from its start.
    startup: Startup | None = None
    # One for each process that reported.
    activities: Sequence[Activity] = ()
    patterns: Sequence[PatternUse] = ()
    # For a benchmark with a set-up for each call: when each timed call began and ended.
    spans: Sequence[float] = ()


class ProfileBuilder:
    """Call one of the `add_` methods, and then `finish`."""

    def __init__(self, places: CodePlaces, code: SampledCode) -> None:
        self.table = CodeTable(places)
        self._code = code
        self._profile = Profile()

    def add_samples(self, samples: Samples) -> None:
        profile, startup = self._profile, self._code.startup
        seconds = startup.main_seconds if startup else samples.seconds
        profile.states.update(samples.states)
        profile.outside_python = min(1, samples.outside_python / (seconds or 1))
        profile.problems.update({level: as_text(problem) for level, problem in samples.problems.items()})
        if samples.native_text:
            with samples.native_text.open(encoding="utf-8", errors="replace") as lines:
                in_startup = startup.is_outside_main if startup else None
                native, profile.sees_kernel = perf.read_samples(lines, in_startup, samples.names, self._code.spans)
            profile.native.extend(native[:_MOST_NATIVE])
            profile.native_tool = "perf"

        plain: _Stacks = collections.Counter()
        joined: _Stacks = collections.Counter()
        for process in samples.processes:
            is_called = not process.is_worker and process.name != SERVER
            place, callers = len(profile.processes), self._code.callers if is_called else ()
            own_plain, own_joined = (_read(path, callers) for path in (process.plain_text, process.joined_text))
            if self._code.spans and self._code.counts and not process.is_worker:
                own_plain, own_joined = (of_timed_calls(each, self._code.counts) for each in (own_plain, own_joined))
            if process.was_held_up(samples.seconds) or not own_plain:
                own_plain = own_joined or own_plain
            plain.update(_merged(((place, _python_part(stack)), count) for stack, count in own_plain.items()))
            joined.update({(place, stack): count for stack, count in own_joined.items()})
            profile.processes.add(
                is_worker=process.is_worker, waited=process.waited, name=as_text(process.name), is_idle=process.is_idle
            )
        frames = NativeFrames(samples.libraries)
        for stacks, into in ((plain, profile.stacks), (joined, profile.joined_stacks)):
            for (place, stack), count in stacks.most_common(_MOST_STACKS):
                into.append(self._stack(stack, frames, samples=count, process=place))
        if not profile.native_tool:
            self._add_native_leaves()
        if samples.processes and not profile.stacks and "python" not in profile.problems:
            profile.problems["python"] = "py-spy took no samples"

    def _add_native_leaves(self) -> None:
        """Takes the native samples from the joined stacks. py-spy leaves out the interpreter's own frames."""
        profile = self._profile
        leaves: Counter[tuple[str, str, bool]] = collections.Counter()
        for stack in profile.joined_stacks:
            if not stack.other_thread and profile.processes[stack.process].waited < 0.5:
                last = stack.native[-1] if stack.native and stack.native[-1].depth == len(stack.functions) else None
                library, symbol = (last.library or last.file, last.symbol) if last else (INTERPRETER, "")
                leaves[library, symbol, stack.in_startup] += stack.samples
        for (library, symbol, in_startup), count in leaves.most_common(_MOST_NATIVE):
            profile.native.add(library=library, symbol=symbol, in_startup=in_startup, samples=count)
        profile.native_tool = "py-spy" if leaves else ""

    def add_observed(self, observed: Observed) -> None:
        """Counts a sample for each millisecond that the probe measured under a stack."""
        self._profile.processes.add()
        self._profile.seconds_a_call = observed["activity"]["seconds"]
        for frames, seconds in observed["stacks"]:
            stack = measured_part(frames, self._code.callers)
            if stack and not stack.is_other_thread:
                self._profile.stacks.append(self._stack(stack, samples=max(1, round(1000 * seconds))))

    def add_allocations(self, processes: Iterable[Sequence[Allocation]]) -> None:
        for place, allocations in enumerate(processes):
            self._profile.processes.add()
            for frames, size, is_mapped in allocations:
                stack = measured_part(frames, self._code.callers)
                if stack:
                    self._profile.stacks.append(self._stack(stack, bytes=size, is_mapped=is_mapped, process=place))

    def _stack(self, stack: Stack, native: NativeFrames | None = None, **fields: Any) -> PythonStack:
        """Without `native`, all frames are Python's."""
        made = PythonStack(other_thread=stack.is_other_thread, phase=stack.phase, **fields)
        made.in_startup = bool(self._code.startup) and is_startup_stack(stack.frames, not stack.is_other_thread)
        for frame in (frame for frame in stack.frames if not frame[0].startswith(PROBE)):
            if not native or is_python(frame[0]):
                made.functions.append(self.table.number(frame[0], frame[1]))
                made.lines.append(frame[2])
            elif made.functions or not stack.frames[0][0].rpartition("/")[2].startswith(("libc.", "libpthread")):
                callers_library = made.native[-1].library if made.native else ""
                made.native.append(native.describe(frame, len(made.functions), callers_library))
        return made

    def _add_activity(self, activity: Activity) -> None:
        """Adds a process's activity to that of the others."""
        total, earlier = self._profile.activity, len(self._profile.activity.imports)
        for name in ("seconds", "gc_seconds", "gc_importing_seconds", "collections", "full_collections"):
            setattr(total, name, getattr(total, name) + activity[name])
        for each in activity["imports"]:
            total.imports.add(**self._fields(each, parent=each["parent"] and earlier + each["parent"]))
        for start in activity["starts"]:
            total.starts.add(**self._fields(start))

    def _fields(self, message: Any, **changes: object) -> dict[str, Any]:
        fields = {name: as_text(value) if isinstance(value, str) else value for name, value in message.items()}
        fields.pop("file", None)
        return {**fields, "site": self.table.site(message["site"]), **changes}

    def finish(self) -> Profile:
        code, profile = self._code, self._profile
        for activity in code.activities:
            self._add_activity(activity)
        for use in code.patterns:
            profile.activity.patterns.add(**self._fields(use))
        # Keep the counts of unsampled functions too: one that is quick here may be the hotspot of another cell.
        counts = {(file, name): calls for file, name, calls in code.counts or [] if not file.startswith(_NOT_MEASURED)}
        for function in sorted(counts, key=lambda function: -counts[function])[:_MOST_UNSAMPLED_FUNCTIONS]:
            self.table.number(*function)
        profile.counted = code.counts is not None
        self.table.fill(profile, counts, [each["file"] for activity in code.activities for each in activity["imports"]])
        return profile


def _read(path: Path | None, callers: tuple[str, ...]) -> Counter[Stack]:
    if not (path and path.exists()):
        return collections.Counter()
    with path.open(encoding="utf-8", errors="replace") as lines:
        return py_spy.read_stacks(lines, callers)


def _python_part(stack: Stack) -> Stack:
    return stack._replace(frames=tuple(frame for frame in stack.frames if is_python(frame[0])))


def _merged(counts: Iterable[tuple[tuple[int, Stack], int]]) -> _Stacks:
    merged: _Stacks = collections.Counter()
    for key, count in counts:
        merged[key] += count
    return merged
