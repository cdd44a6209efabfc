"""Cuts a GPU's kernels, in the order of their launches, into steps."""

import re
from typing import NamedTuple

import numpy as np

from fleet_coordinator.traces.events import Events
from fleet_coordinator.traces.reduction.launches import Floats, Integers
from fleet_coordinator.traces.trace import StepSource

_MOST_ANCHORS = 100
_MOST_STRIDE = 4
# Steps count as alike if their numbers of kernels are this close.
_ALIKE = 0.1
_LEAST_COVERAGE = 0.5
_HELD = 0.8
_LAYER = re.compile(r"(?i)layer|block")

Marks = list[tuple[float, float]]


class Cuts(NamedTuple):
    source: StepSource
    # The places at which steps begin, and the one at which the last ends.
    bounds: Integers
    # For marks: when the first began, and the last ended.
    span: tuple[float, float] | None = None
    # For a lone range that is not called a step: how often its launches repeat. Those may be layers, or a loop's turns.
    repeats: int = 0


def find_steps(launched: Floats, tokens: Integers, events: Events) -> Cuts:
    """Equal tokens stand for equal work."""
    marked = [
        cuts for trust in sorted(events.marks) if len((cuts := _marked(launched, events.marks[trust])).bounds) > 1
    ]
    if several := next((cuts for cuts in marked if len(cuts.bounds) > 2), None):
        return several
    # One range that is only called a step may be any part of the trace.
    if marked and (min(events.marks) < 2 or np.ptp(marked[0].bounds) >= _LEAST_COVERAGE * len(launched)):
        return marked[0]
    named = _best_range(launched, events.ranges)
    if named and len(named.bounds) > 2:
        return named
    repeats = _repeats(tokens)
    if named:
        return named._replace(repeats=0 if repeats is None else len(repeats) - 1)
    return Cuts("whole", np.array([0, len(tokens)])) if repeats is None else Cuts("repeats", repeats)


def _outermost(marks: Marks) -> Marks:
    kept: Marks = []
    for start, end in sorted(marks, key=lambda mark: (mark[0], -mark[1])):
        if not kept or end > kept[-1][1]:
            kept.append((start, end))
    return kept


def _marked(launched: Floats, marks: Marks) -> Cuts:
    """What is launched between two marks belongs to the earlier. A mark inside another is no step."""
    kept = _outermost(marks)
    edges = [*(start for start, _ in kept), kept[-1][1]]
    return Cuts("marks", np.unique(np.searchsorted(launched, edges)), (edges[0], edges[-1]))


def _best_range(launched: Floats, ranges: dict[str, Marks]) -> Cuts | None:
    """Of the ranges that hold nearly all launches, the outermost that comes several times, or else any one."""
    found = []
    for name, marks in ranges.items():
        inside = np.diff(np.searchsorted(launched, _outermost(marks))).sum()
        if inside >= _HELD * len(launched) and not _LAYER.search(name):
            found.append(_marked(launched, marks))
    return min(found, key=lambda cuts: (len(cuts.bounds) <= 2, len(cuts.bounds)), default=None)


def _repeats(tokens: Integers) -> Integers | None:
    """Looks for a token that recurs at even distances. That forgives threads whose launches interleave by chance."""
    order = np.argsort(tokens, kind="stable")
    _, firsts, counts = np.unique(tokens[order], return_index=True, return_counts=True)
    best, best_score = None, _LEAST_COVERAGE
    recurring = [token for token in np.argsort(counts, kind="stable") if counts[token] > 1]
    # Set-up leaves many rare tokens, so take a few of each count.
    rarest = [token for n, token in enumerate(recurring) if n < 3 or counts[recurring[n - 3]] != counts[token]]
    for token in rarest[:_MOST_ANCHORS]:
        for stride in range(1, _MOST_STRIDE + 1):
            anchors = order[firsts[token] : firsts[token] + counts[token] : stride]
            score = _score(tokens, anchors) if len(anchors) > 1 else 0
            if score > best_score:
                best, best_score = anchors, score
    return None if best is None else _aligned(best, len(tokens))


def _score(tokens: Integers, anchors: Integers) -> float:
    """The part of the trace that lies in steps which are alike, less a little for having few of them."""
    lengths = np.diff(anchors)
    period = int(np.median(lengths))
    if len(lengths) == 1:
        is_twice = np.array_equal(tokens[-2 * period : -period], tokens[-period:])
        return 1.8 * period / len(tokens) if is_twice and period > 1 else 0
    alike = np.flatnonzero(np.abs(lengths - period) <= _ALIKE * period)
    if len(alike) < 2:
        return 0
    # Two steps from the middle must also hold the same work.
    pair = alike[len(alike) // 2 - 1 :][:2]
    first, second = (np.bincount(tokens[anchors[n] : anchors[n + 1]], minlength=tokens.max() + 1) for n in pair)
    if np.minimum(first, second).sum() < (1 - _ALIKE) * period:
        return 0
    edges = min(period, int(anchors[0])) + min(period, len(tokens) - int(anchors[-1]))
    return float(lengths[alike].sum() + edges) / len(tokens) - 0.1 / len(alike)


def _aligned(anchors: Integers, total: int) -> Integers:
    """Any rotation of a step holds the same work. That which fits the trace's start or end leaves out the least."""
    period, head, tail = int(np.median(np.diff(anchors))), int(anchors[0]), total - int(anchors[-1])
    shift = period - tail if tail <= period <= head + tail else head % period
    bounds = np.concatenate([[head - period], anchors, [anchors[-1] + period]]) - shift
    return np.asarray(bounds[(bounds >= 0) & (bounds <= total)])
