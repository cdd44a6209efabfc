"""An op trace from torch's own profiler, covering warm calls only."""

import sys
from typing import Any, Callable, Dict

TRACE_SECONDS = 2.0
MOST_CALLS = 20


def trace_ops(run: Callable[[int], float], seconds_a_call: float) -> Dict[str, Any]:
    profiler = sys.modules["torch"].autograd.profiler
    calls = max(1, min(MOST_CALLS, int(TRACE_SECONDS / seconds_a_call)))
    with profiler.profile(record_shapes=True) as profile:
        seconds = run(calls)
    ops = [
        {
            "name": op.key.encode("utf-8", "replace").decode(),
            "shapes": str([shape for shape in op.input_shapes or [] if shape]),
            "count": op.count,
            "self_seconds": op.self_cpu_time_total / 1e6,
            "total_seconds": op.cpu_time_total / 1e6,
        }
        for op in profile.key_averages(group_by_input_shape=True)
    ]
    return {"calls": calls, "seconds": seconds, "ops": ops}
