"""Cuts a GPU's kernels, in the order of their launches, into steps."""

import numpy as np

from fleet_coordinator.traces.launches import Floats, Integers
from fleet_coordinator.traces.trace import StepSource

_MOST_ANCHORS = 100
_MOST_STRIDE = 4
# Steps count as alike if their numbers of kernels are this close.
_ALIKE = 0.1
_LEAST_COVERAGE = 0.5


def find_steps(
    launched: Floats, tokens: Integers, marks: dict[int, list[tuple[float, float]]]
) -> tuple[StepSource, Integers]:
    """The places at which steps begin, and the one at which the last ends. Equal tokens stand for equal work."""
    marked = [bounds for trust in sorted(marks) if len(bounds := _marked(launched, marks[trust])) > 1]
    several = next((bounds for bounds in marked if len(bounds) > 2), None)
    if marked and (several is not None or 0 in marks or 1 in marks):
        return "marks", marked[0] if several is None else several
    repeats = _repeats(tokens)
    return ("whole", np.array([0, len(tokens)])) if repeats is None else ("repeats", repeats)


def _marked(launched: Floats, marks: list[tuple[float, float]]) -> Integers:
    """What is launched between two marks belongs to the earlier. A mark inside another is no step."""
    edges, last_end = [], -np.inf
    for start, end in sorted(marks, key=lambda mark: (mark[0], -mark[1])):
        if end > last_end:
            edges.append(start)
            last_end = end
    return np.unique(np.searchsorted(launched, [*edges, last_end]))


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
