"""One side of a comparison: a named trace, with the figures of its typical step."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median

from fleet_coordinator.traces.kernel_names import decode
from fleet_coordinator.traces.trace import PerStep, Rank, Trace

# The smallest relative difference that counts: with several steps a side, and with only one step.
KERNEL_FLOORS = 0.03, 0.10
# The same for times that depend on the host. They are higher, since a profiler slows the host by a varying amount.
HOST_FLOORS = 0.10, 0.30


@dataclass(frozen=True)
class Figure:
    """The median of some quantity over the steps, and how much the quantity varies between steps."""

    value: float = 0
    # None if there is only one step.
    spread: float | None = 0

    def exceeds(self, other: "Figure", floors: tuple[float, float]) -> bool:
        """Whether this figure is larger than the other by more than either one's spread, and more than the floor."""
        floor = floors[1] if None in (self.spread, other.spread) else floors[0]
        return self.value - other.value > max(self.spread or 0, other.spread or 0, floor * self.value)


def figure_of(steps: PerStep) -> Figure:
    """The spread is the values' range. From five steps on, a tenth of them (at least one) is trimmed at each end."""
    ordered, trimmed = sorted(steps), max(1, len(steps) // 10) if len(steps) >= 5 else 0
    return Figure(median(ordered), ordered[-1 - trimmed] - ordered[trimmed] if len(steps) > 1 else None)


def summed(rank: Rank, lists: Sequence[PerStep]) -> PerStep:
    return [sum(step) for step in zip(*lists, strict=True)] or [0.0] * len(rank.wall)


def computing_seconds(rank: Rank) -> PerStep:
    return summed(rank, [work.seconds for work in rank.work if not decode(work.kernel).is_communication])


def communication_seconds(rank: Rank) -> PerStep:
    return summed(rank, [work.seconds for work in rank.work if decode(work.kernel).is_communication])


def idle_seconds(rank: Rank) -> PerStep:
    return summed(rank, list(rank.idle.values()))


@dataclass(frozen=True)
class Timeline:
    name: str
    trace: Trace
    # Figures are multiplied by this number of the trace's own steps, so that both sides cover the same work.
    scale: float = 1

    def figure(self, steps_of: Callable[[Rank], PerStep]) -> Figure:
        """Returns the figure of a per-step quantity, averaged over the ranks."""
        figures = [figure_of(steps_of(rank)) for rank in self.trace.ranks]
        spreads = [figure.spread for figure in figures if figure.spread is not None]
        return Figure(self.scale * fmean(f.value for f in figures), self.scale * fmean(spreads) if spreads else None)

    @cached_property
    def wall(self) -> Figure:
        return self.figure(lambda rank: rank.wall)

    @cached_property
    def busy(self) -> Figure:
        return self.figure(lambda rank: rank.busy)

    @cached_property
    def computing(self) -> Figure:
        """The summed time of all kernels except collectives, which mostly wait for other ranks."""
        return self.figure(computing_seconds)

    @cached_property
    def idle(self) -> Figure:
        return self.figure(idle_seconds)

    @cached_property
    def launches(self) -> float:
        return self.figure(lambda rank: summed(rank, [work.launches for work in rank.work])).value

    @property
    def vendor(self) -> str:
        """The GPU's maker, judged by the versions that the trace names; empty if it names none."""
        platforms = {name.partition(" ")[0] for name in self.trace.facts}
        return "AMD" if "HIP" in platforms else "NVIDIA" if "CUDA" in platforms else ""

    @property
    def extent(self) -> float:
        """The seconds that the trace covers, in an average rank."""
        return fmean(rank.extent for rank in self.trace.ranks)

    @cached_property
    def left_out(self) -> float:
        """The seconds of an average rank that lie outside the steps, or in the excess of unusually long steps."""
        return fmean(max(0.0, rank.extent - rank.steps * median(rank.wall)) for rank in self.trace.ranks)

    @cached_property
    def gpu_model(self) -> str:
        """The GPU's name without its board, such as "A100", since all boards of one model run the same kernels."""
        model = re.search(r"\b([A-Z]{1,3}\d{1,4}[A-Z]?|RTX ?\w+)\b", self.trace.gpu)
        return model[1] if model else self.trace.gpu
