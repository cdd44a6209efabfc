"""The buckets of a histogram of latencies. Each is 0.5% wider than the last, as in an HDR histogram."""

from __future__ import annotations

import collections
import math
from typing import Counter, Iterable

from fleet_proto.schema.evidence_pb2 import TrialResult

_LEAST_SECONDS = 1e-6
_BUCKETS_A_DOUBLING = 128


def bucket_of(seconds: float) -> int:
    return round(_BUCKETS_A_DOUBLING * math.log2(max(1, seconds / _LEAST_SECONDS)))


def histogram(trials: Iterable[TrialResult]) -> list[tuple[float, int]]:
    """Returns the seconds and the count of each bucket that any of the trials has, the quickest first."""
    counts: Counter[int] = collections.Counter()
    for trial in trials:
        counts.update(dict(zip(trial.load.buckets, trial.load.counts)))
    return [(_LEAST_SECONDS * 2 ** (bucket / _BUCKETS_A_DOUBLING), counts[bucket]) for bucket in sorted(counts)]
