"""Calls the workload over and over while the agent samples this process, and then counts its Python calls."""

import os
import select
from typing import Callable, Dict, List, Tuple

from .. import process
from ..channels import Instructions, Reporter
from ..messages import Function, Report
from .subnormals import SubnormalFlags

_BATCH_SECONDS = 0.05


def call_until_interrupted(
    run: Callable[[int], float], seconds_a_call: float, instructions: Instructions, reporter: Reporter
) -> None:
    """Keeps calling until the agent's next instruction arrives."""
    batch, flags = max(1, int(_BATCH_SECONDS / seconds_a_call)), SubnormalFlags()
    reporter.send(Report(seconds_a_call=seconds_a_call, search_path=process.search_path()))
    reporter.send(Report(stage="loop", pid=os.getpid()))
    calls, seconds = 0, 0.0
    while not select.select([instructions.file], [], [], 0)[0]:
        seconds += run(batch)
        calls += batch
        met, flushes = flags.read()
        reporter.send(Report(seconds_a_call=seconds / calls, met_subnormals=met, flushes_subnormals=flushes))
    reporter.send(Report(stage="count"))
    reporter.send(Report(call_counts=_count_calls(run, min(batch, 100))))


def _count_calls(run: Callable[[int], float], calls: int) -> List[Tuple[str, str, float]]:
    """Counts how often each Python function runs in one call. cProfile's times are too distorted to be of use."""
    import cProfile

    counter = cProfile.Profile(subcalls=False, builtins=False)
    counter.runcall(run, calls)
    counts: Dict[Function, float] = {}
    for entry in counter.getstats():
        if not isinstance(entry.code, str):
            # The name must be the one that py-spy gives the function.
            key = entry.code.co_filename, getattr(entry.code, "co_qualname", entry.code.co_name)
            counts[key] = counts.get(key, 0) + entry.callcount / calls
    return [(file, name, count) for (file, name), count in counts.items()]
