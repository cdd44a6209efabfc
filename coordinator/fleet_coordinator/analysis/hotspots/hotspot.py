"""A hotspot, and the arithmetic that all levels share."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from fleet_coordinator.traces.kernel_names import Kernel

K = TypeVar("K", bound=Hashable)
Level = Literal["op", "kernel", "python", "native", "system"]
LEVELS: tuple[Level, ...] = ("op", "kernel", "python", "native", "system")

LEAST_SHARE = 0.02
MOST_A_LEVEL = 10
_STANDARD_ERRORS = 3
# What has less than this part of its time on the other side counts as absent there.
_TRACE = 0.1


@dataclass(frozen=True)
class Cost:
    """On one side, for one call of the workload."""

    seconds: float = 0
    calls: float | None = None
    # Of an op: its costliest shapes, and its dtypes and kernels, the costliest first.
    shapes: str = ""
    dtypes: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hotspot:
    level: Level
    name: str
    share: float
    fast: Cost
    slow: Cost
    # That owns the code; empty for the cell's own files, and where there is no code.
    package: str = ""
    # What the fast side runs in its place. `fast` is then that one's cost.
    replaces: str = ""
    # The standard library's function that takes most of its time.
    through: str = ""
    # Of a kernel: the part of its extra time that is due to more calls, and what its name tells on each side.
    from_calls: float | None = None
    decoded: tuple[Kernel | None, Kernel | None] = (None, None)


@dataclass(frozen=True)
class Noise:
    """The sampling error of one side's figures."""

    seconds: float
    samples: int

    def variance(self, part: float) -> float:
        one = self.seconds / max(1, self.samples)
        return (part + one) * max(one, self.seconds - part) / max(1, self.samples)


def stands_out(extra: float, fast: float, slow: float, noise: tuple[Noise, Noise]) -> bool:
    return extra > _STANDARD_ERRORS * math.sqrt(noise[0].variance(fast) + noise[1].variance(slow))


def net_extra(
    fast: Mapping[K, float], slow: Mapping[K, float], kinships: Sequence[Callable[[K], Hashable]] = ()
) -> tuple[dict[K, float], dict[K, K]]:
    """Each thing's extra seconds on the slow side, and what it replaces on the fast one.

    What only the slow side runs is credited with what only the fast side runs, the closest kin first. Otherwise a
    renamed function would seem to be pure loss.
    """
    extra = {key: slow.get(key, 0) - fast.get(key, 0) for key in (*slow, *fast)}
    new = [key for key in slow if fast.get(key, 0) <= _TRACE * slow[key]]
    gone = [key for key in fast if slow.get(key, 0) <= _TRACE * fast[key]]
    replaced: dict[K, K] = {}
    for kinship in (*kinships, None):
        families: dict[Hashable, tuple[list[K], list[K]]] = {}
        for side, keys in enumerate((new, gone)):
            for key in (key for key in keys if extra[key]):
                families.setdefault(kinship(key) if kinship else None, ([], []))[side].append(key)
        for gainers, losers in families.values():
            gained, lost = sum(extra[key] for key in gainers), -sum(extra[key] for key in losers)
            if gained <= 0 or lost <= 0:
                continue
            first, other = max(gainers, key=extra.__getitem__), min(losers, key=extra.__getitem__)
            is_plain = 2 * extra[first] > gained and -2 * extra[other] > lost
            if kinship and is_plain and -extra[other] > 3 * fast.get(first, 0):
                replaced.setdefault(first, other)
            for keys, total in ((gainers, gained), (losers, lost)):
                extra.update({key: extra[key] * (1 - min(gained, lost) / total) for key in keys})
    return extra, replaced


def largest(hotspots: Iterable[Hotspot]) -> list[Hotspot]:
    ordered = sorted((found for found in hotspots if found.share >= LEAST_SHARE), key=lambda found: -found.share)
    return ordered[:MOST_A_LEVEL]
