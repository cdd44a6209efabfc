"""Sizes, durations and verdicts as people read them."""

from fleet_cli.render.text import Styled, dim, joined, styled
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.wording.units import factor, seconds, three_digits
from fleet_proto.series import SeriesName

_COLOURS = {"slower": "red", "faster": "green", "same": None, "inconclusive": "yellow"}


def size(value: float) -> str:
    if value < 1000:
        return f"{value:.0f} B"
    for unit, scale in (("kB", 1e3), ("MB", 1e6)):
        if value < 999.5 * scale:
            return f"{three_digits(value / scale)} {unit}"
    return f"{three_digits(value / 1e9)} GB"


def figure(value: float, series: SeriesName, unit: str) -> str:
    if series.is_metric and unit != "s":
        return f"{three_digits(value) if 0.1 <= value < 1e9 else format(value, '.3g')} {unit}".strip()
    return seconds(value)


def duration(value: float) -> str:
    minutes, rest = divmod(round(value), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{value:.1f}s"


def verdict(judgement: Judgement) -> Styled:
    """A `faster` ratio is turned over, since "0.50× faster" would mislead."""
    word, ratio, bounds = judgement.verdict, judgement.ratio, judgement.interval
    if word == "same" or (ratio is None and bounds is None):
        text: str = word
    elif ratio is None and bounds:
        text = f"at least {factor(bounds[0] if word == 'slower' else 1 / (bounds[1] or 1))}× {word}"
    elif word == "inconclusive":
        text = f"inconclusive: {factor(ratio or 0)}×"
    else:
        text = f"{factor(ratio if word == 'slower' else 1 / ratio)}× {word}" if ratio else word
    notes = ["on average"] * (judgement.statistic == "mean") + ["(provisional)"] * judgement.provisional
    return joined(styled(text, fg=_COLOURS[word], bold=word in ("slower", "faster")), *(f" {note}" for note in notes))


def interval(judgement: Judgement) -> Styled:
    low, high = judgement.interval or (0, None)
    if not (judgement.ratio and low and high):
        return Styled("")
    return dim("[{}, {}]".format(*map(factor, (1 / high, 1 / low) if judgement.verdict == "faster" else (low, high))))
