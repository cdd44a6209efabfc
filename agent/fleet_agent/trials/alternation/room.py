"""Shares the host's memory, CPUs and GPUs among trials that are live together."""

from __future__ import annotations

import random
from dataclasses import replace
from typing import Sequence

from fleet_agent.probe.process import lines
from fleet_agent.trials.context import TrialContext
from fleet_proto.schema.agent_pb2 import Alternation
from fleet_proto.schema.evidence_pb2 import Gpu

# More cells than this alternate in batches, each with the first cell. Every live trial holds a dozen descriptors.
MOST_LIVE = 8
# Frameworks choose their algorithms and the size of their pools by a GPU's free memory, so leave more than is needed.
_GPU_HEADROOM = 1.5


def shared_out(contexts: Sequence[TrialContext], alternation: Alternation) -> list[TrialContext]:
    """Gives each trial an equal part of its memory limit, so that together they stay within what one may take."""
    live = min(len(contexts), MOST_LIVE)
    together = alternation.sets_up_together and idle_cpus(contexts) > 1
    layout = random.getrandbits(48) if alternation.shares_layout else 0
    return [
        replace(each, memory_limit=each.memory_limit // live, shares_setup=together, layout=layout) for each in contexts
    ]


def idle_cpus(contexts: Sequence[TrialContext]) -> int:
    """Counts the trials' CPUs, less the threads that are running on the machine now, apart from the agent's own."""
    fields = "".join(lines("/proc/loadavg")).split()
    running = int(fields[3].partition("/")[0]) - 1 if len(fields) > 3 else 0
    return len({cpu for context in contexts for cpu in context.cpus}) - max(0, running)


def is_gpu_crowded(before: Sequence[Gpu], now: Sequence[Gpu], sides: int) -> bool:
    """Whether another side would lack room, if it takes as much as each of the `sides` that have been set up."""
    used = {gpu.uuid: gpu.used_bytes for gpu in before}
    each = ((gpu, (gpu.used_bytes - used.get(gpu.uuid, 0)) / sides) for gpu in now if gpu.memory_bytes)
    return any(gpu.memory_bytes - gpu.used_bytes < _GPU_HEADROOM * taken for gpu, taken in each)
