"""Hotspots in torch ops, by self time."""

import re
from collections.abc import Callable
from operator import itemgetter

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, K, net_extra
from fleet_proto.schema.evidence_pb2 import Op, OpTrace

# An op's time varies by about this fraction between processes, and each side has only one traced process.
_NOISE = 0.05


def op_name(name: str) -> str:
    """Drops a compiled graph's number or hash from an op's name, since those differ in each environment."""
    return re.sub(r"(CompiledFxGraph) \w+", r"\1", name)


def op_key(name: str) -> str:
    """Returns a name that matches across torch's releases, which added `aten::` and numbered the backward functions."""
    return re.sub(r"^aten::|(?<=Backward)\d+$", "", op_name(name))


def _costs(trace: OpTrace, key_of: Callable[[Op], K], seconds: float = 0) -> dict[K, tuple[str, Cost]]:
    """Groups the ops by `key_of`. With `seconds`, the trace is scaled to a call of that length."""
    groups: dict[K, list[Op]] = {}
    for op in sorted(trace.ops, key=lambda op: -op.self_seconds):
        groups.setdefault(key_of(op), []).append(op)
    traced = max(trace.seconds, sum(op.self_seconds for op in trace.ops))
    scale = seconds / traced if seconds and traced else 1 / trace.calls
    return {
        key: (
            op_name(ops[0].name),
            Cost(
                seconds=scale * sum(op.self_seconds for op in ops),
                calls=sum(op.count for op in ops) / trace.calls,
                shapes=ops[0].shapes if ops[0].shapes != "[]" else "",
                dtypes=tuple(dict.fromkeys(dtype for op in ops for dtype in op.dtypes)),
                kernels=tuple(dict.fromkeys(kernel for op in ops for kernel in op.kernels)),
            ),
        )
        for key, ops in groups.items()
    }


def op_costs(side: Side, seconds: float = 0) -> dict[str, tuple[str, Cost]]:
    """Maps each `op_key` in the side's trace, if it has one, to the op's name and cost."""
    return _costs(side.evidence.trace, lambda op: op_key(op.name), seconds) if side.evidence.trace else {}


def op_hotspots(fast: Side, slow: Side) -> list[Hotspot]:
    """Returns every op that got slower, however little, since a finding may add up many small ones.

    An op can replace another inside the same outermost op, as a convolution's fallback replaces its oneDNN kernel.
    """
    if not (fast.evidence.trace and slow.evidence.trace) or slow.is_startup:
        return []
    traces = (fast.evidence.trace, fast.seconds), (slow.evidence.trace, slow.seconds)
    before, after = op_costs(fast, fast.seconds), op_costs(slow, slow.seconds)
    parts = [_costs(trace, lambda op: (op_key(op.name), op_key(op.within)), seconds) for trace, seconds in traces]
    seconds = [{part: cost.seconds for part, (_, cost) in side.items()} for side in parts]
    extra, replaced = net_extra(seconds[0], seconds[1], [itemgetter(0), itemgetter(1)])
    hotspots = []
    for key, (name, cost) in after.items():
        own = [part for part in extra if part[0] == key]
        gained, other = sum(extra[part] for part in own), replaced.get(max(own, key=extra.__getitem__))
        if gained > _NOISE * cost.seconds:
            replaces, was = parts[0][other] if other and key not in before else ("", Cost(calls=0))
            was = before[key][1] if key in before else was
            hotspots.append(Hotspot("op", name, gained / gap_seconds(fast, slow), was, cost, "torch", replaces))
    return sorted(hotspots, key=lambda hotspot: -hotspot.share)
