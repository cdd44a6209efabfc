"""Splits a GPU's kernels, in launch order, into steps."""

import re
from typing import NamedTuple

import numpy as np

from fleet_coordinator.traces.events import Events
from fleet_coordinator.traces.reduction.launches import Floats, Integers
from fleet_coordinator.traces.trace import StepSource

_MOST_ANCHORS = 100
_MOST_STRIDE = 4
# Two steps count as alike if their numbers of kernels differ by at most this fraction.
_ALIKE = 0.1
# The fraction of all launches that steps must hold: if they are inferred, and if they are ranges of any name.
_LEAST_COVERAGE, _LEAST_RANGE_COVERAGE = 0.5, 0.8
_LAYER = re.compile(r"(?i)layer|block")

Marks = list[tuple[float, float]]


class Split(NamedTuple):
    source: StepSource
    # The index of each step's first kernel, followed by the index after the last step's last kernel.
    bounds: Integers
    # The start of the first mark and the end of the last, if the steps come from marks.
    span: tuple[float, float] | None = None
    # If the only step is a range that may hold a whole loop: how often the launches repeat inside it.
    repeats: int = 0


def find_steps(launched: Floats, tokens: Integers, events: Events) -> Split:
    """Finds steps by marks, else by other ranges, else by repetition. Kernels that do the same work share a token."""
    splits = (_split_at_marks(launched, events.marks[trust]) for trust in sorted(events.marks))
    marked = [split for split in splits if len(split.bounds) > 1]
    if several := next((split for split in marked if len(split.bounds) > 2), None):
        return several
    # A single range that is merely named like a step may cover little of the trace, unlike fleet's or torch's marks.
    if marked and (min(events.marks) < 2 or np.ptp(marked[0].bounds) >= _LEAST_COVERAGE * len(launched)):
        return marked[0]
    named = _split_at_ranges(launched, events.ranges)
    if named and len(named.bounds) > 2:
        return named
    repeats = _split_at_repeats(tokens)
    if named:
        return named._replace(repeats=0 if repeats is None else len(repeats) - 1)
    return Split("whole", np.array([0, len(tokens)])) if repeats is None else Split("repeats", repeats)


def _outermost(marks: Marks) -> Marks:
    kept: Marks = []
    for start, end in sorted(marks, key=lambda mark: (mark[0], -mark[1])):
        if not kept or end > kept[-1][1]:
            kept.append((start, end))
    return kept


def _split_at_marks(launched: Floats, marks: Marks) -> Split:
    """Splits at the start of each outermost mark, so a launch between two marks belongs to the earlier one."""
    kept = _outermost(marks)
    edges = [*(start for start, _ in kept), kept[-1][1]]
    return Split("marks", np.unique(np.searchsorted(launched, edges)), (edges[0], edges[-1]))


def _split_at_ranges(launched: Floats, ranges: dict[str, Marks]) -> Split | None:
    """Splits at ranges that hold nearly all launches. It prefers the outermost that recurs to one that occurs once."""
    found = []
    for name, marks in ranges.items():
        inside = np.diff(np.searchsorted(launched, _outermost(marks))).sum()
        if inside >= _LEAST_RANGE_COVERAGE * len(launched) and not _LAYER.search(name):
            found.append(_split_at_marks(launched, marks))
    return min(found, key=lambda split: (len(split.bounds) <= 2, len(split.bounds)), default=None)


def _split_at_repeats(tokens: Integers) -> Integers | None:
    """Splits at a token that recurs at even distances. That tolerates threads whose launches interleave at random."""
    order = np.argsort(tokens, kind="stable")
    _, firsts, counts = np.unique(tokens[order], return_index=True, return_counts=True)
    best, best_score = None, _LEAST_COVERAGE
    recurring = [token for token in np.argsort(counts, kind="stable") if counts[token] > 1]
    # Set-up code leaves many rare tokens, so try only three tokens of each frequency.
    rarest = [token for n, token in enumerate(recurring) if n < 3 or counts[recurring[n - 3]] != counts[token]]
    for token in rarest[:_MOST_ANCHORS]:
        for stride in range(1, _MOST_STRIDE + 1):
            anchors = order[firsts[token] : firsts[token] + counts[token] : stride]
            score = _score(tokens, anchors) if len(anchors) > 1 else 0
            if score > best_score:
                best, best_score = anchors, score
    return None if best is None else _aligned(best, len(tokens))


def _score(tokens: Integers, anchors: Integers) -> float:
    """Returns the fraction of the trace that lies in similar steps, with a small penalty for having few steps."""
    lengths = np.diff(anchors)
    period = int(np.median(lengths))
    if len(lengths) == 1:
        is_twice = np.array_equal(tokens[-2 * period : -period], tokens[-period:])
        return 1.8 * period / len(tokens) if is_twice and period > 1 else 0
    alike = np.flatnonzero(np.abs(lengths - period) <= _ALIKE * period)
    if len(alike) < 2:
        return 0
    # Equal length is not enough: two steps from the middle must also hold the same tokens.
    pair = alike[len(alike) // 2 - 1 :][:2]
    first, second = (np.bincount(tokens[anchors[n] : anchors[n + 1]], minlength=tokens.max() + 1) for n in pair)
    if np.minimum(first, second).sum() < (1 - _ALIKE) * period:
        return 0
    edges = min(period, int(anchors[0])) + min(period, len(tokens) - int(anchors[-1]))
    return float(lengths[alike].sum() + edges) / len(tokens) - 0.1 / len(alike)


def _aligned(anchors: Integers, total: int) -> Integers:
    """Shifts the step bounds to meet the trace's start or end. The steps keep their work, and less is left out."""
    period, head, tail = int(np.median(np.diff(anchors))), int(anchors[0]), total - int(anchors[-1])
    shift = period - tail if tail <= period <= head + tail else head % period
    bounds = np.concatenate([[head - period], anchors, [anchors[-1] + period]]) - shift
    return np.asarray(bounds[(bounds >= 0) & (bounds <= total)])
