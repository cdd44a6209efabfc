"""The doctor's workload: a few milliseconds of pure Python."""

from collections.abc import Callable


def build() -> Callable[[], int]:
    return lambda: sum(number * number % 7 for number in range(100_000))
