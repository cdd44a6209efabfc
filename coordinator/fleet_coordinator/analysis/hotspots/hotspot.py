"""A hotspot, and the arithmetic that all levels share."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar, get_args

from fleet_coordinator.traces.kernel_names import Kernel

K = TypeVar("K", bound=Hashable)
Level = Literal["op", "kernel", "import", "python", "native", "allocation", "system"]
LEVELS: tuple[Level, ...] = get_args(Level)

# A level lists only its largest hotspots, and none with less of the gap than this.
LEAST_SHARE = 0.02
MOST_PER_LEVEL = 10
_STANDARD_ERRORS = 3
# Shares that add up to no more than this are only noisy.
_MOST_TOTAL_SHARE = 1.15
# Code counts as absent from a side where it takes at most this fraction of its time on the other side.
_ABSENT_FRACTION = 0.1
# A replaces B only if the fast side spends this many times longer in B than in A.
_REPLACED_FACTOR = 3


@dataclass(frozen=True)
class Cost:
    """What a hotspot costs on one side, for one call of the workload."""

    seconds: float = 0
    calls: float | None = None
    # For a torch op: its costliest input shapes, and its dtypes and kernels, the costliest first.
    shapes: str = ""
    dtypes: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    # For an allocation site, in place of `seconds`.
    bytes: float | None = None

    @property
    def amount(self) -> float:
        return self.seconds if self.bytes is None else self.bytes


@dataclass(frozen=True)
class Hotspot:
    level: Level
    name: str
    # The slow side's extra time here, as a fraction of the gap.
    share: float
    fast: Cost
    slow: Cost
    # The package that owns the code. Empty for the user's own files and for system costs.
    package: str = ""
    # The code that the fast side runs instead, if any. `fast` is then the cost of that code.
    replaces: str = ""
    # The shared function, or the nested import, in which this code spends most of its time, if any.
    through: str = ""
    # The line at which a function spends the most, or at which a module is imported. 0 if it is not known.
    line: int = 0
    # The process, if the trial has several.
    process: str = ""
    # For a library that both sides share: the nearest caller that differs. For an import: the module that asks for it.
    caller: str = ""
    # The extra seconds that merely moved here from code that got faster. `share` leaves them out.
    moved: float = 0
    # For a GPU kernel: the fraction of the extra time that is due to more calls, and each side's parsed kernel name.
    from_calls: float | None = None
    decoded: tuple[Kernel | None, Kernel | None] = (None, None)


@dataclass(frozen=True)
class Noise:
    """The sampling error of one side's figures."""

    seconds: float
    samples: int

    def variance(self, part: float) -> float:
        """The binomial variance of `part` seconds, with one sample added so that zero samples are uncertain too."""
        one_sample = self.seconds / max(1, self.samples)
        return (part + one_sample) * max(one_sample, self.seconds - part) / max(1, self.samples)


def stands_out(extra: float, fast: float, slow: float, noise: tuple[Noise, Noise]) -> bool:
    """Whether `extra` seconds exceed the sampling error of the two sides' times."""
    return extra > _STANDARD_ERRORS * math.sqrt(noise[0].variance(fast) + noise[1].variance(slow))


def totals(amounts: Iterable[tuple[K, float]]) -> dict[K, float]:
    """Adds up the amounts that have the same key."""
    sums: dict[K, float] = {}
    for key, amount in amounts:
        sums[key] = sums.get(key, 0) + amount
    return sums


def net_extra(
    fast: Mapping[K, float], slow: Mapping[K, float], groupings: Sequence[Callable[[K], Hashable]] = ()
) -> tuple[dict[K, float], dict[K, K]]:
    """Returns each key's extra seconds on the slow side, and the fast side's key that it replaces, if any.

    The time of code that only the fast side runs is subtracted from code that only the slow side runs; otherwise a
    renamed function would look like pure loss. Keys cancel within each of the `groupings` in turn, and then overall.
    """
    extra = {key: slow.get(key, 0) - fast.get(key, 0) for key in (*slow, *fast)}
    new = [key for key in slow if fast.get(key, 0) <= _ABSENT_FRACTION * slow[key]]
    gone = [key for key in fast if slow.get(key, 0) <= _ABSENT_FRACTION * fast[key]]
    replaced: dict[K, K] = {}
    for grouping in (*groupings, None):
        groups: dict[Hashable, tuple[list[K], list[K]]] = {}
        for side, keys in enumerate((new, gone)):
            for key in (key for key in keys if extra[key]):
                groups.setdefault(grouping(key) if grouping else None, ([], []))[side].append(key)
        for gainers, losers in groups.values():
            gained, lost = sum(extra[key] for key in gainers), -sum(extra[key] for key in losers)
            if gained <= 0 or lost <= 0:
                continue
            first, other = max(gainers, key=extra.__getitem__), min(losers, key=extra.__getitem__)
            both_dominate = extra[first] > gained / 2 and -extra[other] > lost / 2
            if grouping and both_dominate and -extra[other] > _REPLACED_FACTOR * fast.get(first, 0):
                replaced.setdefault(first, other)
            for keys, total in ((gainers, gained), (losers, lost)):
                extra.update({key: extra[key] * (1 - min(gained, lost) / total) for key in keys})
    return extra, replaced


def largest(hotspots: Iterable[Hotspot]) -> list[Hotspot]:
    ordered = sorted((found for found in hotspots if found.share >= LEAST_SHARE), key=lambda found: -found.share)
    return ordered[:MOST_PER_LEVEL]


def without_moved(hotspots: Sequence[Hotspot], gap: float) -> list[Hotspot]:
    """Scales the shares of one level down to the gap. What exceeds the gap was won back elsewhere, and so moved."""
    total = sum(found.share for found in hotspots if found.share > 0)
    if total <= _MOST_TOTAL_SHARE:
        return [replace(found, share=min(1, found.share)) for found in hotspots]
    return [replace(each, share=each.share / total, moved=each.share * (1 - 1 / total) * gap) for each in hotspots]
