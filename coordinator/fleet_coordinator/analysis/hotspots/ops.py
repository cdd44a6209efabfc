"""Torch ops, by self time."""

import re

from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, net_extra
from fleet_coordinator.analysis.side import Side
from fleet_proto.evidence_pb2 import Op, OpTrace

# One process was traced on each side, and its ops vary by this much from another's.
_NOISE = 0.05


def op_name(name: str) -> str:
    """The profiler numbers compiled graphs and names them by hash, differently in each environment."""
    return re.sub(r"(CompiledFxGraph) \w+", r"\1", name)


def op_key(name: str) -> str:
    """The same through torch's releases, which added the namespace and numbered the backward functions."""
    return re.sub(r"^aten::|(?<=Backward)\d+$", "", op_name(name))


def op_costs(trace: OpTrace, seconds: float | None = None) -> dict[str, tuple[str, Cost]]:
    """By key: the op's name and cost. With `seconds`, the trace is scaled to a call of that length."""
    groups: dict[str, list[Op]] = {}
    for op in sorted(trace.ops, key=lambda op: -op.self_seconds):
        groups.setdefault(op_key(op.name), []).append(op)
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


def op_hotspots(fast: Side, slow: Side) -> list[Hotspot]:
    """All of them, however small: a rule may need the sum of many."""
    if not (fast.evidence.trace and slow.evidence.trace):
        return []
    before, after = op_costs(fast.evidence.trace, fast.seconds), op_costs(slow.evidence.trace, slow.seconds)
    seconds = [{key: cost.seconds for key, (_, cost) in side.items()} for side in (before, after)]
    extra, replaced = net_extra(seconds[0], seconds[1], [_family])
    hotspots = []
    for key, (name, cost) in after.items():
        if extra[key] > _NOISE * cost.seconds:
            other, other_cost = before.get(replaced.get(key, key), ("", Cost(calls=0)))
            share = extra[key] / (slow.seconds - fast.seconds)
            hotspots.append(Hotspot("op", name, share, other_cost, cost, "torch", other if key in replaced else ""))
    return sorted(hotspots, key=lambda hotspot: -hotspot.share)


def _family(key: str) -> object:
    """Torch has many names for the implementations of these."""
    found = re.search(r"conv|mm$|linear|matmul|attention|norm|pool|lstm|rnn", key)
    kind = found[0] if found else key
    return "mm" if kind in ("linear", "matmul") else kind, "transpose" in key, "backward" in key.lower()
