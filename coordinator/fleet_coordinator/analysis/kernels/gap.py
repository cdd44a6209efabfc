"""A gap between two traces, turned so that it has a fast side and a slow one, with its hotspots."""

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
    # For one step, or in a run, for one call.
    seconds: float
    # In a run: each side's time without a profiler, which tells better how long its GPU was idle.
    timed: tuple[float, float] | None = None

    @property
    def unit(self) -> str:
        return "call" if self.timed else "step"

    @property
    def device(self) -> Device:
        return self.slow.trace.device

    @cached_property
    def matches(self) -> list[Match]:
        """The first part of each is the fast side's."""
        return find_matches(self.fast, self.slow)

    @cached_property
    def slower(self) -> list[tuple[Match, float]]:
        """Those that take longer beyond their own spread, with their shares of the gap, the largest first."""
        before, after = (
            {n: getattr(m, part).seconds.value for n, m in enumerate(self.matches)} for part in ("first", "second")
        )
        extra, _ = net_extra(before, after, [lambda n: self.matches[n].within])
        found = [
            (match, extra[n] / self.seconds)
            for n, match in enumerate(self.matches)
            if extra[n] > 0 and match.second.seconds.exceeds(match.first.seconds, KERNEL_FLOORS)
        ]
        return sorted(found, key=lambda each: -each[1])

    @property
    def share(self) -> float:
        """Of all kernels together."""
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
        """By the time of their kernels."""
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
    op = match.op or "".join(ops) * (len(ops) == 1)
    if match.is_op:
        return op or op_name((match.second.work or match.first.work)[0].op)
    return f"{op}: {kernel.name}" if op else kernel.name


def kernel_hotspot(match: Match, share: float) -> Hotspot:
    def cost(side: int) -> Cost:
        found, kernel = (match.first, match.second)[side].cost, match.kernels[side]
        return replace(found, kernels=tuple(dict.fromkeys([kernel.name, *found.kernels]))) if kernel else found

    if match.is_op:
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
