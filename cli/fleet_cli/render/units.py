"""Formats sizes, durations, figures and verdicts for people to read."""

from fleet_cli.render.text import Styled, joined, styled
from fleet_cli.render.wording.verdicts import verdict_notes, verdict_words
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.wording.units import seconds, size, three_digits
from fleet_proto.series import LEAST_GROWTH, MEMORY_GROWTH, SeriesName

_COLOURS = {"slower": "red", "faster": "green", "same": None, "inconclusive": "yellow"}


def figure(value: float, series: SeriesName, unit: str = "") -> str:
    """Formats a figure of a series. Only a metric has a unit of its own."""
    if series.is_metric and unit != "s":
        return f"{three_digits(value) if 0.1 <= value < 1e9 else format(value, '.3g')} {unit}".strip()
    if series == MEMORY_GROWTH:
        return f"{size(value)} a call" if value > LEAST_GROWTH else "none"
    return size(value) if series.is_memory else seconds(value)


def signed_seconds(value: float) -> str:
    return f"{'+' if value >= 0 else '-'}{seconds(abs(value))}"


def duration(value: float) -> str:
    minutes, rest = divmod(round(value), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{value:.1f}s"


def verdict(judgement: Judgement, of_memory: bool = False) -> Styled:
    """Returns the verdict in its colour, for the terminal."""
    words = styled(verdict_words(judgement, of_memory), fg=_COLOURS[judgement.verdict], bold=judgement.shows_gap)
    return joined(words, verdict_notes(judgement))
