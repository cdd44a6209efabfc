"""Calls the workload over and over while the agent samples this process, and then counts its Python calls."""

import os
import select
from typing import Callable, Dict, Iterable, List, Tuple

from .. import process
from ..channels import Instructions, Reporter
from ..messages import Function, Report, Turn
from .subnormals import SubnormalFlags

_BATCH_SECONDS = 0.05


def call_while_sampled(
    turns: Iterable[Turn],
    run: Callable[[int], float],
    warm_seconds: Callable[[], float],
    instructions: Instructions,
    reporter: Reporter,
) -> None:
    """Calls for the length of each short turn. In any other turn, calls until the next instruction arrives."""
    calls, seconds, flags = 0, 0.0, SubnormalFlags()
    for turn in turns:
        if not calls:
            reporter.send(Report(seconds_a_call=warm_seconds(), search_path=process.search_path()))
            reporter.send(Report(stage="loop", pid=os.getpid()))
        batch = max(1, int((turn.seconds if turn.is_short else _BATCH_SECONDS) / warm_seconds()))
        is_over = False
        while not is_over:
            spent = run(batch)
            calls, seconds = calls + batch, seconds + spent
            met, flushes = flags.read()
            reporter.send(Report(seconds_a_call=seconds / calls, met_subnormals=met, flushes_subnormals=flushes))
            if turn.is_short:
                reporter.send(Report(sample=spent / batch, batch=batch))
            is_over = turn.is_short or bool(select.select([instructions.file], [], [], 0)[0])
    if calls:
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
