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
    taken,
)
from fleet_coordinator.traces.reduction.steps import find_steps
from fleet_coordinator.traces.trace import Rank, Shapes, Steps, Work

# Medians and spreads need no more. Totals are of all steps.
_MOST_STEPS = 100
_MOST_SHAPED = 2000
_MOST_WORK = 5000
_MOST_GPUS = 64
_SECONDS = 1e-6

# A kernel, its op, the outermost op, and the op's shapes and dtypes.
_Key = tuple[str, str, str, Shapes, tuple[str, ...]]


def ranks_of(events: Events, name: str) -> Iterator[Rank]:
    """A process that ran no kernel has one rank, of its ops."""
    process = _Process(events, find_launches(events)) if events.kernels else _Process(*ops_as_kernels(events), True)
    events = process.events
    devices = list(events.devices)
    used = np.unique(process.kernels.lane)[:_MOST_GPUS]
    for lane in used:
        own = f"{name}, GPU {devices[lane]}" if len(used) > 1 else name
        yield _Gpu(process, int(lane)).rank(own, events.gpus.get(devices[lane], ""))


class _Process:
    def __init__(self, events: Events, launches: Launches, is_of_ops: bool = False) -> None:
        self.events, self.launches, self.is_of_ops = events, launches, is_of_ops
        self.names, self.sites = list(events.names), list(events.sites)
        self.ops, self.calls = Columns(events.ops), Columns(events.calls)
        self.kernels, self.copies = Columns(events.kernels), Columns(events.copies)

    def op_name(self, site: int) -> str:
        return self.sites[site][0] if site >= 0 else ""


def _distinct(*columns: Integers) -> tuple[Integers, Integers]:
    """The first place of each distinct row, and for each row, which of those it is."""
    rows = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        _, firsts, rows = np.unique(rows * (int(column.max()) + 2) + column + 1, return_index=True, return_inverse=True)
    return firsts, rows


class _Gpu:
    """Its arrays have one entry for each of its kernels, in the order of their launches."""

    def __init__(self, process: _Process, lane: int) -> None:
        self._process, self._lane = process, lane
        kernels, calls, launches = process.kernels, process.calls, process.launches
        own = np.flatnonzero(kernels.lane == lane)
        launched = taken(calls.start, launches.call[own], kernels.start[own])
        order = np.lexsort((kernels.start[own], launched))
        own, self._launched = own[order], launched[order]
        self._start, self._length = kernels.start[own], kernels.length[own]
        self._returned = taken(calls.end, launches.call[own], -np.inf)
        self._op = launches.op[own]
        columns = kernels.what[own], *(taken(process.ops.what, op[own]) for op in (launches.op, launches.outermost))
        firsts, self._work = _distinct(*columns)
        self._keys = [self._key(*(int(column[first]) for column in columns)) for first in firsts]
        self._adopt_strays()
        tokens: Numbered[tuple[str, str]] = Numbered()
        # Ranges are often numbered by their layer or step.
        kinds = ((op, re.sub(r"\d+", "", within)) if op else ("", decode(k).family) for k, op, within, *_ in self._keys)
        of_work = np.array([tokens[kind] for kind in kinds])
        cuts = find_steps(self._launched, of_work[self._work], process.events)
        self._source, bounds, self._marked, self._repeats = cuts
        if self._marked and len(bounds) == 2:
            # A lone step waits for the kernels that were still queued when it began, and no other step has them.
            bounds[0] = min(bounds[0], np.argmax(self._start >= self._marked[0]))
        self._bounds = bounds[:-1] if process.events.is_cut and len(bounds) > 2 else bounds
        inside = self._length[self._bounds[0] : self._bounds[-1]]
        is_mostly_outside = 2 * inside.sum() < self._length.sum() or 2 * len(inside) < len(own)
        if process.events.is_cut and self._source == "repeats" and is_mostly_outside:
            self._source, self._bounds = "whole", np.array([0, len(own)])
        steps = len(self._bounds) - 1
        self._sampled = np.unique(np.linspace(0, steps - 1, min(steps, _MOST_STEPS)).round().astype(int))
        # Each kernel's place among the sampled steps, or -1.
        places = np.full(steps + 2, -1)
        places[self._sampled + 1] = np.arange(len(self._sampled))
        self._step = places[np.searchsorted(self._bounds, np.arange(len(own)), side="right")]

    def _key(self, kernel: int, site: int, outermost: int) -> _Key:
        process = self._process
        op, shapes, dtypes = process.sites[site] if site >= 0 else ("", b"", b"")
        return process.names[kernel], op, process.op_name(outermost), read_shapes(shapes), read_dtypes(dtypes)

    def _adopt_strays(self) -> None:
        """A kernel whose op began before the trace did has none. It joins the commonest op of that kernel."""
        counts = np.bincount(self._work)
        commonest = {self._keys[place][0]: place for place in np.argsort(counts, kind="stable")}
        for place, (kernel, op, *_) in enumerate(self._keys):
            if not op and 4 * counts[place] < counts[commonest[kernel]]:
                self._keys[place] = self._keys[commonest[kernel]]

    def _by_step(self, values: Floats, step: Integers) -> Floats:
        return np.asarray(np.bincount(step + 1, values, len(self._sampled) + 1)[1:], np.float64)

    def rank(self, name: str, gpu: str) -> Rank:
        process, order = self._process, np.argsort(self._start, kind="stable")
        copies = np.flatnonzero(process.copies.lane == self._lane)
        times = self._start[order], self._length[order], self._launched[order], self._returned[order]
        spans = process.copies.start[copies], process.copies.end[copies]
        end = np.maximum.accumulate(times[0] + times[1])
        began, ended = self._marked or (times[0][0], end[-1])
        # The time to a step's first launch is the profiler's as much as the host's, unless it is a stall.
        is_late = process.is_of_ops or times[0][0] - began > idle.SHORTEST_PAUSE
        gaps = idle.gaps_before(*times, process.calls, process.names, spans, began if is_late else times[0][0])
        pauses = sum(gaps.values(), np.zeros(len(order)))
        # Kernels on other streams overlap, and each counts only for what it adds.
        added = np.minimum(times[1], np.diff(end, prepend=times[0][0]))
        busy, idled = self._by_step(added, self._step[order]), {}
        for cause, lengths in gaps.items():
            idled[cause] = self._by_step(lengths, self._step[order])
            if len(self._sampled) > 1:
                # What came before the first step is no part of it. It gets the gap that is usual before a step.
                leading = np.empty(len(order))
                leading[order] = lengths
                before = leading[self._bounds[self._sampled]]
                idled[cause][0] += np.median(before[1:]) - before[0]
        if process.is_of_ops and len(self._sampled) == 1:
            idled["other"][0] += max(0, ended - end[-1])
        blocking = idle.is_blocking(self._start + self._length, self._length, self._launched, self._returned)
        synchronisations, synchronising_op = self._synchronisations()
        by_copy = np.bincount(process.copies.what[copies], process.copies.length[copies], 1)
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
            is_cut=process.events.is_cut,
            extent=float(max(ended, end[-1]) - min(began, self._launched[0])) * _SECONDS,
            longest_pause=self._pause(float(times[0][pauses.argmax()]), float(pauses.max())),
            uses_graphs=any("GraphLaunch" in name for name in process.names),
        )

    def _pause(self, until: float, length: float) -> tuple[float, str]:
        calls = self._process.calls
        overlap = np.append(np.minimum(calls.end, until) - np.maximum(calls.start, until - length), 0)
        is_in_call = 2 * overlap.max() > length > 0
        return length * _SECONDS, self._process.names[calls.what[overlap.argmax()]] if is_in_call else ""

    def _synchronisations(self) -> tuple[Steps, str]:
        process = self._process
        waits = idle.synchronising_calls(process.calls, process.names)
        step = taken(self._step, np.searchsorted(self._launched, process.calls.start[waits]) - 1)
        sites = taken(process.ops.what, process.launches.op_of_call[waits[step >= 0]])
        ops = Counter(filter(None, map(process.op_name, sites[:10_000].tolist())))
        return self._by_step(np.ones(len(waits)), step).tolist(), "".join(op for op, _ in ops.most_common(1))

    def _all_work(self) -> list[Work]:
        keys, work = self._merged()
        steps, within = len(self._sampled), self._step >= 0
        cells = work[within] * steps + self._step[within]
        is_first = np.ones(len(work), bool)
        is_first[self._op >= 0] = False
        is_first[np.unique(self._op, return_index=True)[1]] = True

        def table(weights: Floats | None) -> list[Steps]:
            return [row.tolist() for row in np.bincount(cells, weights, len(keys) * steps).reshape(-1, steps)]

        seconds, launches, calls = table(self._length[within] * _SECONDS), table(None), table(1.0 * is_first[within])
        totals, counts = np.bincount(work, self._length) * _SECONDS, np.bincount(work)
        return [
            Work(*key, seconds[n], launches[n], calls[n], float(totals[n]), int(counts[n]))
            for n, key in enumerate(keys)
        ]

    def _merged(self) -> tuple[list[_Key], Integers]:
        """Shapes that most steps lack would have a median of nothing, and so are given up. So are the cheapest."""
        shaped: Numbered[tuple[str, Shapes]] = Numbered()
        site = np.array([shaped[op, shapes] for _, op, _, shapes, _ in self._keys])
        within = self._step >= 0
        seen = np.unique(site[self._work[within]] * _MOST_STEPS + self._step[within]) // _MOST_STEPS
        is_steady = 2 * np.bincount(seen, minlength=len(shaped)) > len(self._sampled)
        merged: Numbered[_Key] = Numbered()
        places = np.empty(len(self._keys), np.int64)
        for place in np.argsort(-np.bincount(self._work, self._length), kind="stable"):
            kernel, op, outermost, shapes, dtypes = self._keys[place]
            shapes = shapes if is_steady[site[place]] and len(merged) < _MOST_SHAPED else ()
            key = kernel, op, outermost, shapes, dtypes
            places[place] = merged[key if len(merged) < _MOST_WORK or key in merged else ("others", "", "", (), ())]
        return list(merged), places[self._work]
