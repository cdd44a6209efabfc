"""The gap between a fast trace and a slow one, and its hotspots."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, largest, net_extra
from fleet_coordinator.analysis.hotspots.ops import op_name
from fleet_coordinator.analysis.kernels.matches import Match, find_matches
from fleet_coordinator.analysis.kernels.timeline import HOST_FLOORS, KERNEL_FLOORS, Timeline
from fleet_coordinator.traces.trace import Device


@dataclass(frozen=True)
class KernelGap:
    fast: Timeline
    slow: Timeline
    # The size of the gap: in one step, or for a run, in one call.
    seconds: float
    # Only for a run: each side's time without a profiler, which gives a truer idle time than the trace does.
    timed: tuple[float, float] | None = None

    @property
    def unit(self) -> str:
        return "call" if self.timed else "step"

    @property
    def device(self) -> Device:
        return self.slow.trace.device

    @cached_property
    def matches(self) -> list[Match]:
        """In each match, `first` is the fast side and `second` the slow one."""
        return find_matches(self.fast, self.slow)

    @cached_property
    def slower(self) -> list[tuple[Match, float]]:
        """The matches that are slower by more than their spread, each with its share of the gap, the largest first."""
        before = {n: match.first.seconds.value for n, match in enumerate(self.matches)}
        after = {n: match.second.seconds.value for n, match in enumerate(self.matches)}
        extra, _ = net_extra(before, after, [lambda n: self.matches[n].within])
        found = [
            (match, extra[n] / self.seconds)
            for n, match in enumerate(self.matches)
            if extra[n] > 0 and match.second.seconds.exceeds(match.first.seconds, KERNEL_FLOORS)
        ]
        return sorted(found, key=lambda each: -each[1])

    @property
    def share(self) -> float:
        """The share of the gap that the GPU spends running kernels."""
        return (self.slow.busy.value - self.fast.busy.value) / self.seconds

    @property
    def idle(self) -> tuple[float, float]:
        if self.timed is None:
            return self.fast.idle.value, self.slow.idle.value
        return max(0, self.timed[0] - self.fast.busy.value), max(0, self.timed[1] - self.slow.busy.value)

    @property
    def idle_share(self) -> float:
        is_shown = self.timed or self.slow.idle.exceeds(self.fast.idle, HOST_FLOORS)
        return max(0, self.idle[1] - self.idle[0]) / self.seconds if is_shown else 0

    @cached_property
    def hotspots(self) -> list[Hotspot]:
        idle = Hotspot("system", "gpu idle", self.idle_share, Cost(self.idle[0]), Cost(self.idle[1]))
        if self.device == "CPU":
            return [*largest(self._ops()), *largest([replace(idle, name="outside ops")])]
        kernels = [kernel_hotspot(match, share) for match, share in self.slower]
        return [*largest(self._ops()), *largest(kernels), *largest([idle])]

    def _ops(self) -> Iterable[Hotspot]:
        """Yields a hotspot for each op, whose time is that of the kernels it launches."""
        shares: dict[str, float] = {}
        for match, share in self.slower:
            shares[match.op] = shares.get(match.op, 0) + share
        for op in filter(None, shares):
            parts = zip(*((match.first, match.second) for match in self.matches if match.op == op), strict=True)
            fast, slow = (Cost(sum(p.seconds.value for p in side), sum(p.calls for p in side)) for side in parts)
            replaces = next((match.replaced_op for match, _ in self.slower if match.op == op), "")
            yield Hotspot("op", op, shares[op], fast, slow, "torch", replaces)


def match_name(match: Match) -> str:
    kernel = match.kernels[1] or match.kernels[0]
    assert kernel
    ops = {op_name(work.op) for work in match.second.work if not match.is_communication}
    op = match.op or (ops.pop() if len(ops) == 1 else "")
    if match.work.is_op:
        return op or op_name(match.work.op)
    return f"{op}: {kernel.name}" if op else kernel.name


def kernel_hotspot(match: Match, share: float) -> Hotspot:
    def cost(side: int) -> Cost:
        found, kernel = (match.first, match.second)[side].cost, match.kernels[side]
        return replace(found, kernels=tuple(dict.fromkeys([kernel.name, *found.kernels]))) if kernel else found

    if match.work.is_op:
        return Hotspot("op", match_name(match), share, match.first.cost, match.second.cost, "torch")
    return Hotspot(
        "kernel",
        match_name(match),
        share,
        cost(0),
        cost(1),
        replaces=match.swap[0].name if match.swap else "",
        from_calls=min(1, max(0, match.from_calls / match.extra)) if match.extra else None,
        decoded=match.kernels,
    )
