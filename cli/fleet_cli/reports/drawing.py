"""Lays out the dots of a plot and the frames of a flame graph. Positions are percentages, so they fit any width."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from fleet_cli.reports.page import Flame, Plot, Strip
from fleet_coordinator.wording.units import seconds, size

_MOST_DOTS = 400
_BAR_WIDTH = 0.5
_NARROWEST_SHARE = 0.003
_MOST_DEPTH = 120
_FORMATS = {"s": seconds, "B": size}


class Axis:
    """An axis that is linear from zero, or logarithmic if the figures span more than a factor of 100."""

    def __init__(self, plot: Plot) -> None:
        values = [value for strip in plot.strips for _, value in strip.trials if 0 < value < math.inf] or [1]
        self.is_logarithmic, self._unit = plot.is_histogram or max(values) > 100 * min(values), plot.unit
        if self.is_logarithmic:
            powers = range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)
            self._ticks = [10.0**power for power in powers]
            self._ticks += [10 * self._ticks[0]] if len(powers) == 1 else []
        else:
            rough = 10 ** math.floor(math.log10(max(values) / 4))
            step = next(rough * nice for nice in (1, 2, 5, 10, 20) if 4 * rough * nice >= max(values))
            self._ticks = [step * n for n in range(math.ceil(max(values) / step) + 1)]

    def place(self, value: float) -> float:
        low, high = self._ticks[0], self._ticks[-1]
        value = min(max(value, low), high)
        return 100 * (math.log(value / low) / math.log(high / low) if self.is_logarithmic else value / high)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        shown = self._ticks[:: math.ceil(len(self._ticks) / 5)]
        text = _FORMATS.get(self._unit, "{:,.6g}".format)
        return [(self.place(tick), text(tick)) for tick in shown]

    def dots(self, strip: Strip) -> str:
        """Returns an SVG path in a 100×100 square, with the rounds running down. Thinning out keeps the extremes."""
        trials = list(enumerate(value for _, value in strip.trials))
        if len(trials) > _MOST_DOTS:
            ordered = sorted(trials, key=lambda trial: trial[1])
            trials = [*ordered[:: math.ceil(len(ordered) / _MOST_DOTS)], ordered[-1]]
        return "".join(
            f"M{self.place(value):.2f} {20 + 60 * (n + 0.5) / len(strip.trials):.0f}h0" for n, value in trials
        )

    def bars(self, strip: Strip) -> str:
        """Returns an SVG path of a histogram. Heights are logarithmic, so that a tail of single requests shows."""
        counts: Counter[int] = Counter()
        for count, value in strip.trials:
            counts[round(self.place(value) / _BAR_WIDTH)] += count
        most = math.log1p(max(counts.values(), default=1))
        return "".join(f"M{bar * _BAR_WIDTH:.2f} 100v-{95 * math.log1p(n) / most:.0f}" for bar, n in counts.items())


@dataclass
class _Node:
    fast: float = 0
    slow: float = 0
    # The sum of the larger side's seconds in each stack, so that code which only the fast side runs is drawn too.
    width: float = 0
    children: dict[str, "_Node"] = field(default_factory=dict)


@dataclass(frozen=True)
class Frame:
    name: str
    depth: int
    left: float
    width: float
    # The colour, from -1 if only the fast side runs this frame to 1 if only the slow side does.
    change: float
    detail: str


def frames(flame: Flame) -> list[Frame]:
    """Returns the frames in depth-first order, dropping the narrowest until few enough are left."""
    root, amount = _Node(), size if flame.is_of_memory else seconds
    for stack in flame.fast.keys() | flame.slow.keys():
        fast, slow, path = flame.fast.get(stack, 0), flame.slow.get(stack, 0), [root]
        for name in stack[:_MOST_DEPTH]:
            path.append(path[-1].children.setdefault(name, _Node()))
        for node in path:
            node.fast, node.slow, node.width = node.fast + fast, node.slow + slow, node.width + max(fast, slow)

    def walk(name: str, node: _Node, depth: int, left: float, least: float) -> Iterator[Frame]:
        detail = f"{amount(node.slow)} in {flame.names[1]}, {amount(node.fast)} in {flame.names[0]}"
        change = (node.slow - node.fast) / max(node.slow, node.fast)
        yield Frame(name, depth, 100 * left / root.width, 100 * node.width / root.width, change, detail)
        for inner, child in sorted(node.children.items(), key=lambda item: (-item[1].width, item[0])):
            if child.width >= least * root.width:
                yield from walk(inner, child, depth + 1, left, least)
                left += child.width

    layouts = (list(walk("all", root, 0, 0, _NARROWEST_SHARE * 2**power)) for power in range(10) if root.width > 0)
    return next((found for found in layouts if len(found) <= flame.most_frames), [])
