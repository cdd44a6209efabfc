"""A side's stacks in seconds: Python's, joined with the native frames that were sampled under them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fleet_coordinator.analysis.facts.libraries import library_key
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.hotspots.frames import Function, Stack, functions_of, python_part
from fleet_coordinator.analysis.hotspots.hotspot import totals
from fleet_coordinator.analysis.hotspots.serving import of_serving_processes
from fleet_proto.schema.evidence_pb2 import NativeFrame, Profile, PythonStack

# Python code that waits for other threads or processes, and that waits for a peer as well.
_WAITS_FOR_OTHERS = re.compile(r"(threading|queue|selectors|subprocess|(concurrent/futures|multiprocessing)/\w+)\.py")
_WAITS_FOR_PEER = re.compile(r"(socket|ssl)\.py")
_BLOCKING_SYMBOL = re.compile(r"sleep|poll|select|^_*(libc_)?(recv|accept|wait)|(sem|cond)_\w*wait|futex|acquire_lock")
# A process that sleeps for over this fraction of its life while its workers run is only their launcher.
_LAUNCHER_SLEEP = 0.25
_TORCHRUN = "torch/distributed/elastic/agent/"
# Only the processes that a rank starts, such as its data loader's, have these files on their stacks.
_HELPS_A_RANK = re.compile(r"multiprocessing/(process|resource_tracker)\.py|torch/_inductor/compile_worker/.*")
# A stack that has no native sample of its own borrows this many from the stacks that end in the same function.
_BORROWED = 3


@dataclass
class Stacks:
    # Where one call's time goes. Time in which the calling thread waits for others goes to the stacks of those.
    joined: dict[Stack, float]
    samples: int
    # How often each function is called in one call of the workload. Empty if calls were not counted.
    calls: dict[Function, float] = field(default_factory=dict)
    # For each Python function, the samples at each of its lines. For any function, its process if there are several.
    lines: Mapping[Function, Mapping[int, float]] = field(default_factory=dict)
    processes: Mapping[Function, str] = field(default_factory=dict)
    # The calling thread's own stacks, waiting or not, and those of the other threads.
    calling: dict[Stack, float] = field(default_factory=dict)
    other_threads: dict[Stack, float] = field(default_factory=dict)
    # If the calling thread is torchrun's, which only waits for its ranks: the stacks of their main threads.
    ranks: dict[Stack, float] | None = None

    @cached_property
    def seconds(self) -> dict[Stack, float]:
        """`joined` without its native frames."""
        return totals((python_part(stack), seconds) for stack, seconds in self.joined.items())

    def hottest_line(self, function: Function) -> int:
        lines = self.lines.get(function, {})
        return max(lines, key=lines.__getitem__, default=0)


class _Sampled(NamedTuple):
    stack: Stack
    samples: float
    record: PythonStack


def waits_for_others(stack: Stack) -> bool:
    last = python_part(stack)[-1:]
    return bool(last and last[0].package == "python" and _WAITS_FOR_OTHERS.fullmatch(last[0].file))


def is_waiting(stack: Stack) -> bool:
    """Whether the stack seems to be asleep, for whatever reason."""
    last = python_part(stack)[-1:]
    if waits_for_others(stack) or (last and last[0].package == "python" and _WAITS_FOR_PEER.fullmatch(last[0].file)):
        return True
    return any(function.library and _BLOCKING_SYMBOL.search(function.name) for function in stack[-2:])


def _native(side: Side, frame: NativeFrame) -> Function:
    library = side.library(frame.library or frame.file)
    source = f"{frame.file}:{frame.line}" if frame.file else ""
    return Function(library_key(library), frame.symbol, library.package, library.path, source)


def _joined(side: Side, functions: list[Function], record: PythonStack) -> Stack:
    frames = [(depth + 0.5, functions[place]) for depth, place in enumerate(record.functions)]
    frames += [(frame.depth, _native(side, frame)) for frame in record.native]
    ordered = [function for _, function in sorted(frames, key=lambda frame: frame[0])]
    # A frame without a symbol says only which library runs, so it is kept only where no neighbour says so.
    return tuple(
        function
        for before, function, after in zip([None, *ordered], ordered, [*ordered[1:], None], strict=False)
        if function.name
        or not ((before and before.file == function.file) or (after and after.file == function.file and after.name))
    )


def _with_native_frames(side: Side, functions: list[Function], records: list[PythonStack]) -> Iterator[_Sampled]:
    """Shares each Python stack's samples out among the joined stacks that match it, which are sampled less often."""
    whole: defaultdict[tuple[int, Stack], Counter[Stack]] = defaultdict(Counter)
    ends: defaultdict[tuple[int, Stack], Counter[Stack]] = defaultdict(Counter)
    for record in side.profile.joined_stacks:
        stack = _joined(side, functions, record)
        python = python_part(stack)
        whole[record.process, python][stack] += record.samples
        depth = max((at + 1 for at, function in enumerate(stack) if not function.library), default=0)
        ends[record.process, python[-1:]][stack[depth:]] += record.samples
    for record in records:
        python = tuple(functions[place] for place in record.functions)
        borrowed = ends[record.process, python[-1:]].most_common(_BORROWED)
        options = whole[record.process, python] or Counter({python + end: n for end, n in borrowed} or {python: 1})
        yield from (_Sampled(stack, record.samples * n / options.total(), record) for stack, n in options.items())


def _scaled(found: list[_Sampled], seconds: float) -> dict[Stack, float]:
    total = sum(each.samples for each in found)
    return totals((each.stack, seconds * each.samples / total) for each in found) if seconds > 0 else {}


def _is_idle(profile: Profile, sampled: _Sampled) -> bool:
    """A helper that blocks in a plain read looks busy on its stack, so its process's state counts too."""
    record = sampled.record
    return is_waiting(sampled.stack) or (not record.other_thread and profile.processes[record.process].is_idle)


def _of_one_caller(profile: Profile, found: list[_Sampled], seconds: float) -> dict[Stack, float]:
    """Gives the calling thread's time to its own stacks, and its waiting to the workers or threads."""
    own: list[_Sampled] = []
    workers: list[_Sampled] = []
    threads: list[_Sampled] = []
    for each in found:
        is_worker = bool(profile.processes) and profile.processes[each.record.process].is_worker
        if not ((each.record.other_thread or is_worker) and waits_for_others(each.stack)):
            (threads if each.record.other_thread else workers if is_worker else own).append(each)
    total, others = sum(each.samples for each in own), workers or threads
    # A launcher's polling loop cannot be recognised by name, so its most frequent stack is taken to be that loop.
    polls = any(not process.is_worker and process.waited > _LAUNCHER_SLEEP for process in profile.processes)
    by_python = totals((python_part(each.stack), each.samples) for each in own)
    has_workers = sum(each.samples for each in workers) > total / 2
    polling = max(by_python, key=by_python.__getitem__) if own and polls and has_workers else None
    working = [e for e in own if not (others and (waits_for_others(e.stack) or python_part(e.stack) == polling))]
    at_work = seconds * sum(each.samples for each in working) / total if total else seconds
    # If some of the others work for much of the wait, the rest are idle helpers. Else their sleep may be the cause.
    busy = [each for each in others if not _is_idle(profile, each)]
    if sum(each.samples for each in busy) > (total - sum(each.samples for each in working)) / 2:
        others = busy
    waiting = seconds - at_work if seconds - at_work > 1e-6 * seconds else 0
    return totals([*_scaled(working, at_work).items(), *_scaled(others, waiting).items()])


def _of_peers(side: Side, found: list[_Sampled], seconds: float) -> dict[Stack, float]:
    """For programs that run side by side, such as a server and its client: waiting counts only while all are idle."""
    working = [each for each in found if not _is_idle(side.profile, each)]
    waiting = [each for each in found if _is_idle(side.profile, each) and not waits_for_others(each.stack)]
    load = side.load
    busy = min(1, load.cpu + load.queued + load.stolen) if waiting and load.timed_seconds else 1
    return totals([*_scaled(working, seconds * busy).items(), *_scaled(waiting, seconds * (1 - busy)).items()])


def _of_ranks(profile: Profile, found: list[_Sampled], seconds: float) -> dict[Stack, float]:
    main = (each for each in found if profile.processes[each.record.process].is_worker and not each.record.other_thread)
    ranks = [each for each in main if not any(_HELPS_A_RANK.fullmatch(function.file) for function in each.stack)]
    return _scaled([each for each in ranks if not profile.processes[each.record.process].is_idle] or ranks, seconds)


def lines_of(functions: list[Function], records: list[PythonStack]) -> dict[Function, dict[int, float]]:
    lines: defaultdict[Function, dict[int, float]] = defaultdict(dict)
    for record in records:
        for function, line in {
            (functions[place], line) for place, line in zip(record.functions, record.lines, strict=False)
        }:
            lines[function][line] = lines[function].get(line, 0) + (record.samples or record.bytes)
    return dict(lines)


def _processes(profile: Profile, found: list[_Sampled]) -> dict[Function, str]:
    if len({process.name for process in profile.processes}) < 2:
        return {}
    samples = totals(
        (
            (function, profile.processes[each.record.process].name),
            each.samples * (0.01 if is_waiting(each.stack) else 1),
        )
        for each in found
        for function in each.stack
    )
    return dict(sorted(samples, key=samples.__getitem__))


def stacks_of(side: Side, renamed: dict[Function, Function]) -> Stacks:
    profile = of_serving_processes(side.profile) if side.evidence.kind.has_server else side.profile
    functions = [renamed.get(function, function) for function in functions_of(profile)]
    records = [
        record for record in profile.stacks if not side.phase or record.other_thread or record.phase == side.phase
    ]
    found = list(_with_native_frames(side, functions, records))
    seconds = (side.phase_seconds if side.phase else side.seconds) * (1 - profile.outside_python)
    has_peers = len({process.name for process in profile.processes if not process.is_worker}) > 1
    workers = {place for place, process in enumerate(profile.processes) if process.is_worker}
    calling = [each for each in found if not (each.record.other_thread or each.record.process in workers)]
    samples = sum(each.samples for each in calling)
    threads = [each for each in found if each.record.other_thread]
    is_torchrun = any(function.file.startswith(_TORCHRUN) for each in calling for function in each.stack)
    return Stacks(
        _of_peers(side, found, seconds) if has_peers else _of_one_caller(profile, found, seconds),
        round(samples),
        totals(zip(functions, (each.calls for each in profile.functions), strict=True)) if profile.counted else {},
        lines_of(functions, records),
        _processes(profile, found),
        _scaled(calling, seconds),
        _scaled(threads, seconds * sum(each.samples for each in threads) / max(1, samples)),
        _of_ranks(profile, found, seconds) if is_torchrun and workers else None,
    )
