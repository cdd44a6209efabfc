"""Lays out a plot of hosts, from the fastest on the left to the slowest. Positions are percentages."""

import math
from collections.abc import Iterator

from fleet_cli.reports.page import HostDot, HostPlot

# The plot reaches at least this many margins either way, and leaves this share of its height free at each end.
_LEAST_MARGINS, _PADDING = 2, 0.08
_TICKS = (1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1000)
# Ticks, and the names of hosts, keep this far apart in height.
_LEAST_DISTANCE = 9


class HostAxes:
    """The height is logarithmic, so that twice as slow and twice as fast are equally far from the median host."""

    def __init__(self, plot: HostPlot) -> None:
        self._plot = plot
        logs, least = [math.log(dot.ratio) for dot in plot.dots], _LEAST_MARGINS * math.log1p(max(plot.margin, 0.01))
        low, high = min(-least, *logs), max(least, *logs)
        self._low, self._high = low - _PADDING * (high - low), high + _PADDING * (high - low)

    def x(self, place: int) -> float:
        return round(100 * (place + 0.5) / len(self._plot.dots), 2)

    def y(self, ratio: float) -> float:
        return round(100 * min(1, max(0, (self._high - math.log(ratio)) / (self._high - self._low))), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        ticks = [(self.y(1), "median")]
        for size in _TICKS:
            for ratio, word in ((size, "slower"), (1 / size, "faster")):
                y = self.y(ratio)
                if 0 < y < 100 and all(abs(y - other) >= _LEAST_DISTANCE for other, _ in ticks):
                    ticks.append((y, f"{size:g}× {word}"))
        return ticks

    @property
    def named(self) -> Iterator[tuple[int, HostDot]]:
        """Yields the unusual hosts whose names fit, the furthest first, each with its place."""
        taken: list[float] = []
        for place, dot in sorted(enumerate(self._plot.dots), key=lambda each: -abs(math.log(each[1].ratio))):
            if dot.tone and all(abs(self.y(dot.ratio) - other) >= _LEAST_DISTANCE / 2 for other in taken):
                taken.append(self.y(dot.ratio))
                yield place, dot
