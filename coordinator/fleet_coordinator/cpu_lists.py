"""Sets of CPUs, written as "0-3,8"."""

import itertools
import re
from collections.abc import Iterable

MOST_CPUS = 8192


def cpu_numbers(text: str) -> list[int]:
    """Returns the CPUs of a list such as "0-3,8", or no CPUs if the text is malformed."""
    numbers: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part)
        if not span or not int(span[1]) <= int(span[2] or span[1]) < MOST_CPUS:
            return []
        numbers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return sorted(numbers)


def cpu_list(cpus: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])
    spans = [[cpu for _, cpu in run] for _, run in runs]
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
