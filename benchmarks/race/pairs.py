"""What is raced: two versions of a package `subject`, whose `build()` returns the call to time."""

import timeit
from dataclasses import dataclass, field

# Every iteration does the same arithmetic, so time is proportional to the count. Growing integers cost ever more.
COUNTING = """
import itertools

def build():
    def call():
        for number in itertools.repeat(1000, {count}):
            total = number * number + number
        return total
    return call
"""
UNIQUE = """
import numpy

def build():
    ids = numpy.random.default_rng(6).integers(0, 2**40, 300_000)
    return lambda: numpy.unique(ids).size
"""


@dataclass(frozen=True)
class Side:
    source: str
    requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pair:
    title: str
    # The second side's iterations over the first's. None for the real pair, which is no loop.
    factor: float | None
    # The [measure] table of fleet's spec.
    measure: dict = field(default_factory=dict)

    def sides(self, count):
        if self.factor is None:
            return Side(UNIQUE, ("numpy==2.2.6",)), Side(UNIQUE, ("numpy==2.3.0",))
        return tuple(Side(COUNTING.format(count=round(count * factor))) for factor in (1, self.factor))


PAIRS = {
    "same": Pair("no change", 1),
    "plus2": Pair("+2%", 1.02, {"profile": False, "margin": 0.01, "budget": "60s"}),
    "plus5": Pair("+5%", 1.05, {"profile": False}),
    "plus10": Pair("+10%", 1.1),
    "real": Pair("the real pair", None),
}


def count_for_5_ms():
    scope = {}
    exec(COUNTING.format(count=100_000), scope)
    return round(100_000 * 0.005 / min(timeit.repeat(scope["build"](), number=1, repeat=100)), -3)
