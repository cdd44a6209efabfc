"""Formats numbers for people to read, mostly with three significant digits."""


def three_digits(number: float) -> str:
    return f"{number:,.{2 if number < 9.995 else 1 if number < 99.95 else 0}f}"


def seconds(value: float) -> str:
    for unit, scale in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if value < 999.5 * scale:
            return f"{three_digits(value / scale)} {unit}" if value else "0"
    return f"{three_digits(value)} s"


def factor(value: float) -> str:
    return three_digits(value) if value >= 0.1 else f"{value:.2g}"


def count(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(value: float) -> str:
    if value < 1000:
        return f"{value:.0f} B"
    for unit, scale in (("kB", 1e3), ("MB", 1e6)):
        if value < 999.5 * scale:
            return f"{three_digits(value / scale)} {unit}"
    return f"{three_digits(value / 1e9)} GB"
