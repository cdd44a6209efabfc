"""What is raced: two versions of a package `subject`, whose `build()` returns the call to time."""

import functools
import timeit
from dataclasses import dataclass

COUNTING = """
def build():
    def call():
        total = 0
        for number in range({count}):
            total += number * number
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


@functools.cache
def count_for_5_ms():
    scope = {}
    exec(COUNTING.format(count=100_000), scope)
    return round(100_000 * 0.005 / min(timeit.repeat(scope["build"](), number=1, repeat=100)), -3)


def sides_of(pair, count):
    if pair == "real":
        return Side(UNIQUE, ("numpy==2.2.6",)), Side(UNIQUE, ("numpy==2.3.0",))
    return Side(COUNTING.format(count=int(count))), Side(
        COUNTING.format(count=int(count * {"same": 1, "more": 1.1}[pair]))
    )
