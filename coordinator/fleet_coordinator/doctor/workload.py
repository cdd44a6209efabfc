"""A few milliseconds of the interpreter's own work."""

from collections.abc import Callable


def build() -> Callable[[], int]:
    return lambda: sum(number * number % 7 for number in range(100_000))
