"""Tells how much sampling error two profiles leave in the hotspots between them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from fleet_coordinator.analysis.hotspots.hotspot import Noise
from fleet_proto.schema.evidence_pb2 import Profile


def worst_error(profiles: Sequence[Profile]) -> float:
    """Returns the largest standard error of the difference in one function's share of the time, Python or native."""
    variances = [0.0]
    for level in zip(*map(_samples_by_function, profiles), strict=True):
        if all(level):
            shares = [
                (max(counts.values(), key=lambda n: n * (counts.total() - n)), counts.total()) for counts in level
            ]
            variances.append(sum(Noise(1, total).variance(count / total) for count, total in shares))
    return math.sqrt(max(variances))


def _samples_by_function(profile: Profile) -> Iterator[Counter[Hashable]]:
    python: Counter[Hashable] = Counter()
    for stack in (stack for stack in profile.stacks if not stack.other_thread):
        python[tuple(stack.functions[-1:])] += stack.samples
    yield python
    native: Counter[Hashable] = Counter()
    for found in profile.native:
        native[found.library, found.symbol] += found.samples
    # Native samples are taken only while a thread runs, so few of them mean that native code matters little.
    yield native if native.total() >= python.total() / 2 else Counter()
