"""Reduces a process's events to a Rank for each GPU that it used."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from fleet_coordinator.traces.events import Events, Numbered
from fleet_coordinator.traces.kernel_names import decode
from fleet_coordinator.traces.reduction import idle
from fleet_coordinator.traces.reduction.cpu_ops import ops_as_kernels
from fleet_coordinator.traces.reduction.launches import (
    Columns,
    Floats,
    Integers,
    Launches,
    find_launches,
    read_dtypes,
    read_shapes,
    take_or,
)
from fleet_coordinator.traces.reduction.steps import Split, find_steps
from fleet_coordinator.traces.trace import PerStep, Rank, Shapes, Work

# This many steps are enough for medians and spreads. Totals still count every step.
_MOST_STEPS = 100
# Limits on a rank's Work entries. Beyond the first, entries lose their shapes; beyond the second, they become "others".
_MOST_SHAPED, _MOST_WORK = 2000, 5000
_MOST_GPUS = 64
_SECONDS = 1e-6

# What identifies a Work: the kernel, its op, the outermost op, and the op's shapes and dtypes.
_Key = tuple[str, str, str, Shapes, tuple[str, ...]]


def ranks_of(events: Events, name: str) -> Iterator[Rank]:
    """Yields a Rank for each GPU of a process. A process without kernels gets one Rank, made from its ops."""
    process = _Process(events, find_launches(events)) if events.kernels else _Process(*ops_as_kernels(events), True)
    events = process.events
    devices = list(events.devices)
    used = np.unique(process.kernels.lane)[:_MOST_GPUS]
    for lane in used:
        own = f"{name}, GPU {devices[lane]}" if len(used) > 1 else name
        yield _Gpu(process, int(lane)).rank(own, events.gpus.get(devices[lane], ""))


class _Process:
    def __init__(self, events: Events, launches: Launches, is_cpu_only: bool = False) -> None:
        self.events, self.launches, self.is_cpu_only = events, launches, is_cpu_only
        self.names, self.signatures = list(events.names), list(events.signatures)
        self.ops, self.calls = Columns(events.ops), Columns(events.calls)
        self.kernels, self.copies = Columns(events.kernels), Columns(events.copies)

    def op_name(self, label: int) -> str:
        return self.signatures[label][0] if label >= 0 else ""


def _distinct(*columns: Integers) -> tuple[Integers, Integers]:
    """Returns the first index of each distinct row, and for every row, the number of the distinct row it equals."""
    rows = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        _, firsts, rows = np.unique(rows * (int(column.max()) + 2) + column + 1, return_index=True, return_inverse=True)
    return firsts, rows


class _Gpu:
    """Computes the Rank of one GPU. The arrays have one entry for each of the GPU's kernels, in launch order."""

    def __init__(self, process: _Process, lane: int) -> None:
        self._process, self._lane = process, lane
        kernels, calls, launches = process.kernels, process.calls, process.launches
        own = np.flatnonzero(kernels.lane == lane)
        launched = take_or(calls.start, launches.call[own], kernels.start[own])
        order = np.lexsort((kernels.start[own], launched))
        own, self._launched = own[order], launched[order]
        self._start, self._length = kernels.start[own], kernels.length[own]
        self._returned = take_or(calls.end, launches.call[own], -np.inf)
        self._op = launches.op[own]
        columns = kernels.label[own], *(take_or(process.ops.label, op[own]) for op in (launches.op, launches.outermost))
        firsts, self._work = _distinct(*columns)
        self._keys = [self._key(*(int(column[first]) for column in columns)) for first in firsts]
        self._assign_missing_ops()
        self._source, self._bounds, self._marked, self._repeats = self._split_into_steps()
        steps = len(self._bounds) - 1
        self._sampled = np.unique(np.linspace(0, steps - 1, min(steps, _MOST_STEPS)).round().astype(int))
        # `_step` is the index of each kernel's step among the sampled steps, or -1 if its step is not among them.
        indices = np.full(steps + 2, -1)
        indices[self._sampled + 1] = np.arange(len(self._sampled))
        self._step = indices[np.searchsorted(self._bounds, np.arange(len(own)), side="right")]

    def _split_into_steps(self) -> Split:
        events, tokens = self._process.events, Numbered[tuple[str, str]]()
        # Digits are dropped, because ranges are often numbered by their layer or step.
        kinds = ((op, re.sub(r"\d+", "", within)) if op else ("", decode(k).family) for k, op, within, *_ in self._keys)
        split = find_steps(self._launched, np.array([tokens[kind] for kind in kinds])[self._work], events)
        bounds = split.bounds
        if split.span and len(bounds) == 2:
            # A lone step had to wait for the kernels that were launched earlier but ran inside it, so count them too.
            bounds[0] = min(bounds[0], np.argmax(self._start >= split.span[0]))
        if events.is_truncated and len(bounds) > 2:
            bounds = bounds[:-1]
        inside = self._length[bounds[0] : bounds[-1]]
        is_mostly_outside = 2 * inside.sum() < self._length.sum() or 2 * len(inside) < len(self._length)
        if events.is_truncated and split.source == "repeats" and is_mostly_outside:
            return split._replace(source="whole", bounds=np.array([0, len(self._length)]))
        return split._replace(bounds=bounds)

    def _key(self, kernel: int, label: int, outermost: int) -> _Key:
        process = self._process
        op, shapes, dtypes = process.signatures[label] if label >= 0 else ("", b"", b"")
        return process.names[kernel], op, process.op_name(outermost), read_shapes(shapes), read_dtypes(dtypes)

    def _assign_missing_ops(self) -> None:
        """Assigns a kernel whose op began before the trace did, and so is missing, to its most common op."""
        counts = np.bincount(self._work)
        commonest = {self._keys[index][0]: index for index in np.argsort(counts, kind="stable")}
        for index, (kernel, op, *_) in enumerate(self._keys):
            if not op and 4 * counts[index] < counts[commonest[kernel]]:
                self._keys[index] = self._keys[commonest[kernel]]

    def _by_step(self, values: Floats, step: Integers) -> Floats:
        return np.asarray(np.bincount(step + 1, values, len(self._sampled) + 1)[1:], np.float64)

    def rank(self, name: str, gpu: str) -> Rank:
        process, order = self._process, np.argsort(self._start, kind="stable")
        copies = np.flatnonzero(process.copies.lane == self._lane)
        start, length, launched = self._start[order], self._length[order], self._launched[order]
        returned, spans = self._returned[order], (process.copies.start[copies], process.copies.end[copies])
        end = np.maximum.accumulate(start + length)
        began, ended = self._marked or (start[0], end[-1])
        # The delay before the first kernel is mostly the profiler's own, so it counts as idle time only if it is long.
        since = began if process.is_cpu_only or start[0] - began > idle.SHORTEST_PAUSE else start[0]
        gaps = idle.idle_before_kernels(start, length, launched, returned, process.calls, process.names, spans, since)
        pauses = sum(gaps.values(), np.zeros(len(order)))
        # Kernels on different streams overlap, so each adds only the busy time that no earlier kernel covers.
        added = np.minimum(length, np.diff(end, prepend=start[0]))
        busy, idled = self._by_step(added, self._step[order]), {}
        for cause, lengths in gaps.items():
            idled[cause] = self._by_step(lengths, self._step[order])
            if len(self._sampled) > 1:
                # The idle time before the first step belongs to set-up, so replace it by the other steps' median.
                leading = np.empty(len(order))
                leading[order] = lengths
                before = leading[self._bounds[self._sampled]]
                idled[cause][0] += np.median(before[1:]) - before[0]
        if process.is_cpu_only and len(self._sampled) == 1:
            idled["other"][0] += max(0, ended - end[-1])
        blocking = idle.is_blocking(self._start + self._length, self._length, self._launched, self._returned)
        synchronisations, synchronising_op = self._synchronisations()
        by_copy = np.bincount(process.copies.label[copies], process.copies.length[copies], 1)
        return Rank(
            name=name,
            gpu=gpu,
            step_source=self._source,
            steps=len(self._bounds) - 1,
            repeats=self._repeats,
            wall=((busy + sum(idled.values())) * _SECONDS).tolist(),
            busy=(busy * _SECONDS).tolist(),
            work=self._all_work(),
            idle={cause: (lengths * _SECONDS).tolist() for cause, lengths in idled.items()},
            synchronisations=synchronisations,
            synchronising_op=synchronising_op,
            copy=process.names[int(by_copy.argmax())] if len(copies) else "",
            blocked=float(self._length[blocking].sum() / (self._length.sum() or 1)),
            is_truncated=process.events.is_truncated,
            extent=float(max(ended, end[-1]) - min(began, self._launched[0])) * _SECONDS,
            longest_pause=self._pause(float(start[pauses.argmax()]), float(pauses.max())),
            uses_graphs=any("GraphLaunch" in name for name in process.names),
        )

    def _pause(self, until: float, length: float) -> tuple[float, str]:
        """Returns an idle period's seconds, and the name of the CUDA call that covers most of it, if any."""
        calls = self._process.calls
        overlap = np.append(np.minimum(calls.end, until) - np.maximum(calls.start, until - length), 0)
        is_in_call = 2 * overlap.max() > length > 0
        return length * _SECONDS, self._process.names[calls.label[overlap.argmax()]] if is_in_call else ""

    def _synchronisations(self) -> tuple[PerStep, str]:
        """Returns how often the host waited for the GPU in each step, and the op that waited most often."""
        process = self._process
        waits = idle.synchronising_calls(process.calls, process.names)
        step = take_or(self._step, np.searchsorted(self._launched, process.calls.start[waits]) - 1)
        labels = take_or(process.ops.label, process.launches.op_of_call[waits[step >= 0]])
        ops = Counter(filter(None, map(process.op_name, labels[:10_000].tolist())))
        return self._by_step(np.ones(len(waits)), step).tolist(), "".join(op for op, _ in ops.most_common(1))

    def _all_work(self) -> list[Work]:
        keys, work = self._merged()
        steps, within = len(self._sampled), self._step >= 0
        cells = work[within] * steps + self._step[within]
        is_first = self._op < 0
        is_first[np.unique(self._op, return_index=True)[1]] = True

        def table(weights: Floats | None) -> list[PerStep]:
            return [row.tolist() for row in np.bincount(cells, weights, len(keys) * steps).reshape(-1, steps)]

        seconds, launches = table(self._length[within] * _SECONDS), table(None)
        calls = table(is_first[within].astype(float))
        totals, counts = np.bincount(work, self._length) * _SECONDS, np.bincount(work)
        return [
            Work(*key, seconds[n], launches[n], calls[n], float(totals[n]), int(counts[n]))
            for n, key in enumerate(keys)
        ]

    def _merged(self) -> tuple[list[_Key], Integers]:
        """Returns the keys of Work and each kernel's index among them. Shapes that most steps lack are dropped.

        Work at such shapes would have a median of zero.
        """
        shaped: Numbered[tuple[str, Shapes]] = Numbered()
        label = np.array([shaped[op, shapes] for _, op, _, shapes, _ in self._keys])
        within = self._step >= 0
        seen = np.unique(label[self._work[within]] * _MOST_STEPS + self._step[within]) // _MOST_STEPS
        is_steady = 2 * np.bincount(seen, minlength=len(shaped)) > len(self._sampled)
        merged: Numbered[_Key] = Numbered()
        indices = np.empty(len(self._keys), np.int64)
        for index in np.argsort(-np.bincount(self._work, self._length), kind="stable"):
            kernel, op, outermost, shapes, dtypes = self._keys[index]
            shapes = shapes if is_steady[label[index]] and len(merged) < _MOST_SHAPED else ()
            key = kernel, op, outermost, shapes, dtypes
            indices[index] = merged[key if len(merged) < _MOST_WORK or key in merged else ("others", "", "", (), ())]
        return list(merged), indices[self._work]
